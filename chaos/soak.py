"""Samples what the workers and Redis use under a steady load, and judges whether it stays flat."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

import psutil  # type: ignore[import-untyped]

from chaos.fleet import Fleet

MIN_SECONDS = 600
"""A shorter soak would still be filling its retention when the judging starts."""
_SAMPLE_SECONDS = 2
_MIB = 2**20
# What Redis holds follows the load of the last half minute, which varies.
_ALLOWED_GROWTH = {"anonymous MiB": 2, "threads": 3, "descriptors": 6, "memory MiB": 1}

Series = dict[tuple[str, str], list[float]]


class Trend(NamedTuple):
    process: str
    measure: str
    early: float
    late: float
    allowed: float

    @property
    def is_flat(self) -> bool:
        return self.late - self.early <= self.allowed

    def __str__(self) -> str:
        trend = "flat" if self.is_flat else f"grew by more than {self.allowed:g}"
        return f"{self.process} {self.measure}: {self.early:.1f} to {self.late:.1f}, {trend}"


def trends(series: Series) -> Iterator[Trend]:
    """Compares the median of the last quarter with that of the second. The first is for warming up."""
    for (process, measure), samples in series.items():
        quarter = len(samples) // 4
        early, late = median(samples[quarter : 2 * quarter]), median(samples[-quarter:])
        yield Trend(process, measure, early, late, _ALLOWED_GROWTH[measure])


async def sample(fleet: Fleet, seconds: float) -> Series:
    series: Series = defaultdict(list)
    deadline = time.monotonic() + seconds
    processes = {worker.name: psutil.Process(worker.pid) for worker in fleet.workers}
    for name, main in list(processes.items()):
        forks = (child for child in main.children() if _is_fork(child, main))
        processes |= {f"{name} child {number}": child for number, child in enumerate(forks, 1)}
    async with fleet.connect() as redis:
        while time.monotonic() < deadline:
            await asyncio.sleep(_SAMPLE_SECONDS)
            for name, process in processes.items():
                series[name, "anonymous MiB"].append(anonymous_mib(process))
                series[name, "threads"].append(process.num_threads())
                series[name, "descriptors"].append(process.num_fds())
            series["redis", "memory MiB"].append((await redis.info("memory"))["used_memory"] / _MIB)
    return series


def anonymous_mib(process: psutil.Process) -> float:
    """Resident memory without the pages of mapped files. The kernel drops those at will, which would hide a leak."""
    memory = process.memory_info()
    return float(memory.rss - memory.shared) / _MIB


def _is_fork(child: psutil.Process, parent: psutil.Process) -> bool:
    """A pool's children share its arguments, which commands and the shell of the tether do not."""
    try:
        return bool(child.cmdline() == parent.cmdline())
    except psutil.NoSuchProcess:
        return False
