"""How figures are taken and shown."""

import math
from collections.abc import Iterator
from pathlib import Path


def show(figure: float) -> str:
    """Three significant digits."""
    return f"{figure:,.{max(0, 2 - math.floor(math.log10(figure or 1)))}f}"


def descendants(pid: int) -> Iterator[int]:
    for listed in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, listed.read_text().split()):
            yield child
            yield from descendants(child)


def descendants_memory(pid: int) -> float:
    """Their proportional set size, in MiB."""
    rollups = [Path(f"/proc/{each}/smaps_rollup").read_text().split() for each in descendants(pid)]
    return sum(int(words[words.index("Pss:") + 1]) for words in rollups) / 1024
