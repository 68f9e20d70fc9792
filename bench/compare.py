"""Depute beside its peers: `python -m bench.compare [--rounds N] [--skip SYSTEM] [WORKLOAD ...]`.

Each round runs every system once, so that a change in the machine's load falls on all of them alike.
"""

import argparse
import json
import statistics
import subprocess
import sys

QUEUES = ["depute", "celery threads", "celery prefork", "docket", "dbos", "temporal"]
STEPPERS = ["depute", "celery threads", "celery prefork", "dbos", "langgraph", "temporal"]
# A peer has one way to do both of a pair of workloads, so it is run for the first, and that stands for the second.
WORKLOADS = {
    "jobs": ("jobs a second", QUEUES, ["batch"]),
    "latency": ("ms at p50", QUEUES, []),
    "waves": ("a second", STEPPERS, ["steps"]),
}


def once(workload: str, system: str) -> dict[str, float]:
    argv = [sys.executable, "-m", "bench.once", workload, *system.split()]
    figures: dict[str, float] = json.loads(
        subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
    )
    return figures


def compare(workload: str, rounds: int, skipped: list[str]) -> None:
    unit, systems, variants = WORKLOADS[workload]
    entries = [(workload, system) for system in systems if system not in skipped] + [
        (other, "depute") for other in variants
    ]
    results = [[once(*entry) for entry in entries] for _ in range(rounds)]
    medians = {
        entry: {name: statistics.median(row[place][name] for row in results) for name in results[0][place]}
        for place, entry in enumerate(entries)
    }
    peers = [median["figure"] for (_, system), median in medians.items() if system != "depute"]
    best = min(peers) if workload == "latency" else max(peers)
    print(f"\n{workload} ({unit}; medians of {rounds}; ratio to the best peer; range; CPU ms each)")
    for place, ((name, system), median) in enumerate(medians.items()):
        figure, spread = median.pop("figure"), sorted(row[place]["figure"] for row in results)
        cpu = ", ".join(f"{part} {ms:.2f}" for part, ms in median.items())
        print(
            f"  {system:15}{name:8}{figure:9.1f}{figure / best:7.2f}x  {spread[0]:.1f} to {spread[-1]:.1f}  {cpu}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--skip", action="append", default=[], metavar="SYSTEM")
    arguments = parser.parse_args()
    for workload in arguments.workloads or WORKLOADS:
        compare(workload, arguments.rounds, arguments.skip)
