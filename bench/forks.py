"""The least that rollback by fork costs a data session: `forks.py ROLLBACK MODULE...`.

It runs each line of its input as a script, prints a line with a dot, and then replaces its paused
copy with the C library's `fork`. It has no template, no sandbox and none of Python's fork hooks.
"""

import ast
import ctypes
import gc
import io
import json
import os
import signal
import sys

for module in sys.argv[2:]:
    __import__(module)
if pyplot := sys.modules.get("matplotlib.pyplot"):
    vars(pyplot)["show"] = lambda: (pyplot.savefig(io.BytesIO()), pyplot.close("all"))[0]
gc.freeze()
signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the copies.
fork, (ended, alive) = ctypes.PyDLL(None).fork, os.pipe()
variables: dict[str, object] = {}
copy = 0
for line in sys.stdin:
    # In this mode Python prints the value of an expression, as a notebook does.
    exec(compile(ast.Interactive(ast.parse(json.loads(line)).body), "", "single"), variables)
    print(".", flush=True)
    if copy > 0:
        os.kill(copy, signal.SIGKILL)
    if sys.argv[1] == "True" and (copy := fork()) == 0:
        os.close(alive)
        os.read(ended, 1)  # It returns when the original has ended.
        os._exit(0)
