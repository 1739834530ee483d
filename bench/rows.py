"""What the table measures."""

import sys
from dataclasses import dataclass, field
from typing import Literal


@dataclass
class Row:
    name: str
    #: `warm` runs in one session. `new` and `held` make a session first, and `cold` a runtime too.
    #: `abort` first stops the script `spin`.
    kind: Literal["warm", "new", "held", "cold", "abort"]
    code: str
    #: What the output must end with.
    expected: str = ""
    peers: tuple[str, ...] = ()
    samples: int = 300
    #: The idle milliseconds before each sample.
    pace: int = 5
    setup: str = "pass"
    rollback: bool = True
    preload: list[str] = field(default_factory=list)
    python: str = sys.executable
    tools: int = 1
    #: The figure is per call, in microseconds, for this many calls.
    calls: int = 0
    spin: str = "await b__spinning()\nwhile True: pass"


ALL = "Monty", "ipykernel", "python3"
MONTY = ("Monty",)
RELAYED = ("Relayed",)
CPYTHON = "ipykernel", "python3"
HOLD = "held = bytearray(b'x') * (200 << 20)"
IN_A_ROW = "for i in range(5000):\n    last = await b__echo0(i=i)\nprint(last)"
GATHER = "import asyncio\nprint((await asyncio.gather(*[b__echo0(i=i) for i in range(5000)]))[-1])"
PRINTS = "for i in range(100_000):\n    print('line', i)"
SPIN = "total = 0\nfor i in range(3_000_000):\n    total += i * i\nprint(total)"
OFF = ", rollback off"

ROWS = [
    Row("New session, paced", "new", "print(1 + 1)", "2", RELAYED + ALL),
    Row("New session that awaits a tool", "new", "print(await b__echo0(i=7))", "7", MONTY),
    Row(
        "New session that imports pandas",
        "new",
        "import pandas",
        "",
        CPYTHON,
        50,
        50,
        preload=["pandas"],
    ),
    Row("100 new sessions held open, each", "held", "x = 1", "", ("Monty", "ipykernel"), 100, 0),
    Row(
        "100 new sessions held open, each" + OFF, "held", "x = 1", "", MONTY, 100, 0, rollback=False
    ),
    Row("Cold host to first result", "cold", "print(1 + 1)", "2", ALL, 20, 20),
    Row("`y = 1`, paced", "warm", "y = 1", "", ALL),
    Row("`y = 1`, paced" + OFF, "warm", "y = 1", "", RELAYED + MONTY, rollback=False),
    Row("`y = 1`, back to back", "warm", "y = 1", "", ALL, 1000, 0),
    Row(
        "`y = 1`, back to back" + OFF, "warm", "y = 1", "", RELAYED + MONTY, 1000, 0, rollback=False
    ),
    Row("`y = 1`, back to back, 1,000 tools", "warm", "y = 1", "", (), 1000, 0, tools=1000),
    Row("`y = 1`, paced by 50 ms, holding 200 MiB", "warm", "y = 1", "", (), 50, 50, HOLD),
    Row("5,000 calls in a row, each", "warm", IN_A_ROW, "4999", RELAYED + MONTY, 10, calls=5000),
    Row("5,000 calls in one `gather`, each", "warm", GATHER, "4999", MONTY, 10, calls=5000),
    Row("One 8 MiB result", "warm", "print(len(await b__large()))", str(8 << 20), MONTY, 20, 20),
    Row(
        "Abort, then the next result", "abort", "print(x)", "5", ("ipykernel",), 100, setup="x = 5"
    ),
    Row("100,000 printed lines", "warm", PRINTS, "line 99999", ALL, 10),
    Row("A CPU-bound loop", "warm", SPIN, "8999995500000500000", ALL, 10),
]
