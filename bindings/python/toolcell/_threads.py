"""The threads that sync handlers run on.

They are daemons: with `ThreadPoolExecutor`, a handler that is stuck would hang the host's exit.
"""

import os
import queue
import threading
from collections.abc import Callable

#: The threads that all agents together may have at work.
_SHARED = 256
#: The threads that each agent may always have, so that others' stuck handlers cannot hold it up.
_GUARANTEED = 32
_IDLE_SECONDS = 60

Job = Callable[[], object]


class Share:
    """One agent's part of the pool."""

    def __init__(self) -> None:
        self.running = 0
        #: The jobs that found no thread. Each of the agent's threads takes one when it is done.
        self.waiting: dict[object, Job] = {}


class _Pool:
    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[tuple[Share, Job]] = queue.SimpleQueue()
        self.lock = threading.Lock()
        self.running = self.idle = 0

    def submit(self, share: Share, key: object, job: Job) -> None:
        with self.lock:
            if self.running >= _SHARED and share.running >= _GUARANTEED:
                share.waiting[key] = job
                return
            if self.idle:
                self.idle -= 1
            else:
                threading.Thread(target=self.work, name="toolcell-tool", daemon=True).start()
            self.running += 1
            share.running += 1
        self.jobs.put((share, job))

    def withdraw(self, share: Share, key: object) -> None:
        with self.lock:
            share.waiting.pop(key, None)

    def work(self) -> None:
        while True:
            try:
                self.serve(*self.jobs.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                with self.lock:
                    if self.idle:
                        self.idle -= 1
                        return

    def serve(self, share: Share, job: Job) -> None:
        while True:
            job()
            with self.lock:
                if not share.waiting:
                    self.running -= 1
                    share.running -= 1
                    self.idle += 1
                    return
                job = share.waiting.pop(next(iter(share.waiting)))


_pool = _Pool()
submit, withdraw = _pool.submit, _pool.withdraw
os.register_at_fork(after_in_child=lambda: _Pool.__init__(_pool))
