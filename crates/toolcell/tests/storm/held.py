"""Runs at the start of a data session's script, and prints a line for whatever is wrong.

`found` has the things that the script with the id `seen` left. It is None in a new session, and
after a script that was interrupted here. Each thing in memory must be exactly as that script left
it. Each file must be whole, and have what that script wrote.
"""

# ruff: noqa: F821 (The script's first line defines the other names.)
import contextlib
import glob
import gzip
import multiprocessing
import os
import sqlite3
import threading
import types
import zlib
from concurrent.futures import ThreadPoolExecutor


def expect(thing, actual, wanted):
    if actual != wanted:
        print("wrong", thing, actual, wanted, flush=True)


def make():
    import duckdb
    import polars

    it = types.SimpleNamespace(files=None, pipe=os.pipe(), memory=multiprocessing.RawValue("q"))
    it.duckdb = duckdb.connect(config={"threads": 3})
    it.duckdb.execute("create table t as select 0::bigint id from range(1000)")
    it.frame, it.literal = polars.DataFrame({"id": [0] * 1000}), polars.lit
    it.pool, it.local = ThreadPoolExecutor(1), threading.local()
    return it


def check(it):
    expect("duckdb", it.duckdb.execute("select distinct id from t").fetchall(), [(seen,)])
    expect("polars", it.frame.lazy().group_by("id").len().collect().rows(), [(seen, 1000)])
    expect("pool", it.pool.submit(getattr, it.local, "id").result(), seen)
    expect("pipe", int(os.read(it.pipe[0], 99)), seen)
    expect("shared memory", it.memory.value, seen)


def change(it):
    it.duckdb.execute(f"update t set id = {state}")
    it.frame = it.frame.with_columns(id=it.literal(state))
    it.pool.submit(setattr, it.local, "id", state).result()
    os.write(it.pipe[1], b"%d" % state)
    it.memory.value = state


def open_files(former):
    """The former files stay, as a rollback may bring back the session that has them."""
    for name in set(glob.glob("*-*")) - set(glob.glob(f"{former and former.prefix}*")):
        os.remove(name)
    files = types.SimpleNamespace(prefix=f"{state}-", ids=b"")
    files.log = open(f"{state}-log", "a")  # noqa: SIM115
    files.packed = gzip.open(f"{state}-packed", "wb")  # noqa: SIM115
    files.rows = sqlite3.connect(f"{state}-rows", timeout=0)
    files.rows.execute("create table t(id)")
    return files


def check_files(files):
    """Returns whether all are still open."""
    with open(f"{files.prefix}log") as log, open(f"{files.prefix}packed", "rb") as packed:
        expect("log", str(seen) in log.read().split(), True)
        ids = zlib.decompressobj(31).decompress(packed.read())
    expect("gzip", ids[: len(files.ids)] if files.packed.closed else ids, files.ids)
    try:
        expect("sqlite", (seen,) in files.rows.execute("select id from t").fetchall(), True)
    except sqlite3.ProgrammingError:
        with contextlib.closing(sqlite3.connect(f"{files.prefix}rows", timeout=0)) as new:
            expect("sqlite file", new.execute("pragma integrity_check").fetchall(), [("ok",)])
        return False
    return not files.packed.closed


def change_files(files):
    print(state, file=files.log, flush=True)
    files.rows.execute("insert into t values (?)", [state])
    if state % 3:
        files.rows.commit()
    if state % 4 == 0:
        files.ids += b"%d " % state
        files.packed.write(b"%d " % state)
        files.packed.flush()


are_open = False
if found:
    check(found)
    are_open = found.files and check_files(found.files)
    if found.files and not are_open:
        print(state, "closed", flush=True)
elif may_take_long:
    with contextlib.suppress(OSError):  # The disk is full.
        found = make()
if found:
    change(found)
    try:
        found.files = found.files if are_open else open_files(found.files)
        change_files(found.files)
    except (OSError, sqlite3.OperationalError):
        found.files = None
    print(state, "held")
held = found
