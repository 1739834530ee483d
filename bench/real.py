"""Prints the table of real sessions in docs/performance.md: `real.py [FOLDER OF NOTEBOOKS]`.

A notebook is a Python file whose cells begin with `# %%`. Given a folder, only those rows run.
"""

import asyncio
import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from figures import descendants, descendants_memory, show
from rows import Row
from subjects import BENCH, ForkAlone, Gateway, Ipykernel, Monty, Package, Subject

COLUMNS = "Python", "Gateway", "Fork alone", "ipykernel", "Monty"
ANALYSIS = [
    "import numpy as np, pandas as pd\n"
    "frame = pd.DataFrame(np.random.rand(1000, 4), columns=list('abcd'))\nprint(frame.describe())",
    "import matplotlib.pyplot as plt\nplt.plot(frame['a'])\nplt.show()",
    "import sklearn.linear_model, seaborn",
]
LIBRARIES = ["pandas", "matplotlib.pyplot", "sklearn.linear_model", "seaborn"]
SMALL_SCRIPT = "print(frame[frame['a'] > 0.5]['b'].mean())"
DUCKDB = """import duckdb
db = duckdb.connect(config={'threads': 4})
db.execute('create table t as select range a, random() b, random() c from range(7_500_000)')"""
INVOICES = """import asyncio, json
pages = await asyncio.gather(*[b__page(number=n) for n in range(50)])
owed = {}
for page in pages:
    for row in json.loads(page):
        owed[row['customer']] = owed.get(row['customer'], 0) + row['amount']
for customer in sorted(owed)[:20]:
    print(await b__echo0(i=customer), owed[customer])"""

Subjects = dict[str, Subject]


async def idle() -> None:
    """Waits until no process below this one works, and so until any warming has ended."""

    def ticks() -> list[list[str]]:
        with contextlib.suppress(OSError):
            stats = [Path(f"/proc/{pid}/stat").read_text() for pid in descendants(os.getpid())]
            return [stat.rpartition(")")[2].split()[11:13] for stat in stats]
        return []

    before = None
    while (now := ticks()) != before:
        before = now
        await asyncio.sleep(0.3)


@contextlib.asynccontextmanager
async def opened(kind: type[Subject], **settings: Any) -> AsyncIterator[Subject]:
    subject = kind(Row("", "new", "", **settings))
    await subject.open()
    await subject.warm()
    await idle()
    try:
        yield subject
    finally:
        await subject.close()


async def play(subject: Subject, cells: list[str], pause: float = 0) -> float:
    """The milliseconds of a new session that runs these cells, with its start but no pauses."""
    began = time.perf_counter()
    session = await subject.session()
    # The floor has no template, so its start would count its imports.
    taken = 0 if isinstance(subject, ForkAlone) else time.perf_counter() - began
    for cell in cells:
        began = time.perf_counter()
        await subject.run(session, cell)
        taken += time.perf_counter() - began
        await asyncio.sleep(pause)
    await subject.end(session)
    return taken * 1000


async def in_turns(
    subjects: Subjects, rounds: int, sample: Callable[[Subject], Awaitable[float]]
) -> dict[str, float]:
    """The subjects take turns, so that a change in the machine's speed falls on all alike."""
    samples = defaultdict(list)
    for _ in range(rounds):
        for name, subject in subjects.items():
            await asyncio.sleep(0.1)
            samples[name].append(await sample(subject))
    return {name: statistics.median(each) for name, each in samples.items()}


def print_row(name: str, figures: dict[str, float], peer: float | None = None) -> None:
    peer = peer or figures.get("ipykernel") or figures.get("Monty")
    cells = [show(figures[column]) if column in figures else "" for column in COLUMNS]
    ratio = f"{figures['Python'] / peer:.2g}" if peer else ""
    print(f"| {name} | {' | '.join(cells)} | {ratio} |", flush=True)


async def new_sessions(kernel: Subject, uv_python: str) -> None:
    await play(kernel, ANALYSIS)
    for python, where in (sys.executable, ""), (uv_python, ", in a new uv venv"):
        async with opened(Package, python=python) as package:
            first = await play(package, ANALYSIS)
            await idle()
            async with opened(Gateway, python=python) as gateway:
                subjects = {"Python": package, "Gateway": gateway, "ipykernel": kernel}
                later = await in_turns(subjects, 7, lambda subject: play(subject, ANALYSIS))
        print_row(f"The very first data session{where}, ms", {"Python": first}, later["ipykernel"])
        print_row(f"A later one{where}, ms", later)


async def memory() -> None:
    each: dict[str, float] = {}
    shared: dict[str, float] = {}
    for name, kind, count in ("Python", Package, 20), ("ipykernel", Ipykernel, 5):
        async with opened(kind) as subject:
            held = []
            for more in 1, count:
                for _ in range(more):
                    held.append(session := await subject.session())
                    for cell in ANALYSIS:
                        await subject.run(session, cell)
                await idle()
                each[name] = (descendants_memory(os.getpid()) - shared.get(name, 0.0)) / more
                shared.setdefault(name, each[name])
    print_row("Memory with one such session, MiB", shared)
    print_row("Memory of each further one, MiB", each)


async def notebooks(kernel: Subject, folder: Path) -> None:
    books = [re.split(r"(?m)^# %%.*\n", file.read_text()) for file in sorted(folder.glob("*.py"))]
    books = [[cell for cell in cells if cell.strip()] for cells in books]
    name = f"{len(books)} notebooks, {sum(map(len, books))} cells"
    imported = re.findall(
        r"(?m)^(?:from|import) ([\w.]+)(?:$| as | import )", "".join(map("".join, books))
    )
    async with opened(Package) as package, opened(ForkAlone, preload=imported) as floor:
        for cells in books:
            await play(package, cells)
        await idle()
        subjects = {"Python": package, "Fork alone": floor, "ipykernel": kernel}
        for pause, how in (0.05, "paced by 50 ms"), (0, "back to back"):
            totals = dict.fromkeys(subjects, 0.0)
            for cells in books:
                for column, subject in subjects.items():
                    await asyncio.sleep(0.1)
                    totals[column] += await play(subject, cells, pause) / 1000
            print_row(f"{name}, {how}, s", totals)


async def small_scripts(kernel: Subject, libraries: list[str], rollback: bool, case: str) -> None:
    """The cache must remember no other libraries than these."""
    async with opened(Package) as earlier:
        await play(earlier, [f"import {', '.join(libraries)}", ANALYSIS[0]])
        await idle()
    async with (
        opened(Package, rollback=rollback) as package,
        opened(ForkAlone, rollback=rollback, preload=libraries) as floor,
    ):
        subjects = {"Python": package, "Fork alone": floor, "ipykernel": kernel}
        sessions = {subject: await subject.session() for subject in subjects.values()}
        for subject, session in sessions.items():
            await subject.run(session, ANALYSIS[0])

        for pause, count, how in (0, 40, "back to back"), (0.1, 5, "paced by 100 ms"):

            async def sample(subject: Subject, pause: float = pause, count: int = count) -> float:
                times = []
                for _ in range(count):
                    await asyncio.sleep(pause)
                    began = time.perf_counter()
                    await subject.run(sessions[subject], SMALL_SCRIPT)
                    times.append(time.perf_counter() - began)
                return statistics.median(times) * 1000

            figures = await in_turns(subjects, 7, sample)
            print_row(f"A small pandas script, {how}{case}, ms", figures)
        await kernel.end(sessions[kernel])


async def abort_in_duckdb() -> None:
    async with opened(Package) as package:
        await package.run(session := await package.session(), DUCKDB)
        status = Path(
            f"/proc/{int(await package.run(session, 'import os; print(os.getpid())'))}/status"
        )
        held = int(status.read_text().partition("RssAnon:")[2].split()[0]) >> 10

        async def sample(subject: Subject) -> float:
            abort = await subject.spin(
                session, f"db.execute('delete from t where a < 9')\n{Row.spin}"
            )
            began = time.perf_counter()
            await abort()
            printed = await subject.run(session, "print(*db.execute('select a from t').fetchone())")
            assert printed == "0\n"
            return (time.perf_counter() - began) * 1000

        figures = await in_turns({"Python": package}, 30, sample)
    print_row(f"An abort in a duckdb session of {held} MiB, to the next result, ms", figures)


async def invoices() -> None:
    async with opened(Package) as package, opened(Monty) as monty:
        subjects = {"Python": package, "Monty": monty}
        figures = await in_turns(subjects, 30, lambda subject: play(subject, [INVOICES]))
    print_row("A new session sums 50 pages of invoices and looks up 20 customers, ms", figures)


def make_uv_venv(folder: str) -> str:
    uv, python = Path(sys.executable).with_name("uv"), f"{folder}/bin/python"
    pins = BENCH.parent / "scripts/env/requirements.txt"
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder], check=True)
    packages = "pandas", "pyarrow", "matplotlib", "scikit-learn", "seaborn"
    subprocess.run([uv, "pip", "install", "-q", "-p", python, "-c", pins, *packages], check=True)
    return python


async def main(folder: str) -> None:
    uv_python = "" if sys.argv[1:] else make_uv_venv(f"{folder}/venv")
    os.chdir(folder)  # The notebooks write files.
    print(f"| Median | {' | '.join(COLUMNS)} | Python over the peer |")
    print("|---" + "|--:" * (len(COLUMNS) + 1) + "|")
    async with opened(Ipykernel) as kernel:
        # Each of these begins with nothing remembered.
        os.environ["XDG_CACHE_HOME"] = f"{folder}/for-tools"
        if not sys.argv[1:]:
            await invoices()
            await abort_in_duckdb()
            os.environ["XDG_CACHE_HOME"] = f"{folder}/for-analysis"
            await new_sessions(kernel, uv_python)
            await memory()
            await small_scripts(kernel, LIBRARIES, True, "")
            await small_scripts(kernel, LIBRARIES, False, ", rollback off")
            os.environ["XDG_CACHE_HOME"] = f"{folder}/for-pandas"
            await small_scripts(kernel, ["pandas"], True, ", only pandas warm")
        os.environ["XDG_CACHE_HOME"] = f"{folder}/for-notebooks"
        await play(kernel, ["import matplotlib.pyplot"])  # It keeps its font list there too.
        await notebooks(kernel, NOTEBOOKS)


NOTEBOOKS = Path(sys.argv[1]).absolute() if sys.argv[1:] else BENCH.absolute() / "notebooks"
with tempfile.TemporaryDirectory() as temporary:
    asyncio.run(main(temporary))
