"""Depute beside its peers: `python -m bench.compare [--rounds N] [--skip SYSTEM] [--chart FILE] [WORKLOAD ...]`.

Each round runs every system once, so that a change in the machine's load falls on all of them alike.
"""

import argparse
import json
import statistics
import subprocess
import sys

QUEUES = ["celery threads", "celery threads unacked", "celery prefork", "docket", "dbos", "temporal"]
STEPPERS = ["celery threads", "celery threads unacked", "celery prefork", "dbos", "langgraph", "temporal"]
BATCHERS = ["celery threads unacked", "docket"]
# A peer that has one way to do both of a pair of workloads is run for the first, and that stands for the second.
WORKLOADS = {
    "jobs": ("Jobs a second", QUEUES, ["batch"]),
    "latency": ("One job: ms at p50, less is better", QUEUES, []),
    "waves": ("Waves or steps a second", STEPPERS, ["steps"]),
}


def once(workload: str, system: str) -> dict[str, float]:
    argv = [sys.executable, "-m", "bench.once", workload, *system.split()]
    figures: dict[str, float] = json.loads(
        subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
    )
    return figures


def compare(workload: str, rounds: int, skipped: list[str]) -> dict[str, float]:
    """Prints a table, and returns each entry's median."""
    title, peers, variants = WORKLOADS[workload]
    ours = {f"depute {name}" if variants else "depute": (name, "depute") for name in (workload, *variants)}
    theirs = {peer: (workload, peer) for peer in peers if peer not in skipped and peer.split()[0] not in skipped}
    if "batch" in variants:
        theirs |= {f"{peer} batch": ("batch", peer) for peer in BATCHERS if peer in theirs}
    results = [{label: once(*entry) for label, entry in (ours | theirs).items()} for _ in range(rounds)]

    def median(label: str, part: str = "figure") -> float:
        return statistics.median(row[label][part] for row in results)

    def best(label: str) -> float:
        """A batch is held against every peer, and the rest against those that do the same."""
        rivals = [peer for peer in theirs if label.endswith("batch") or not peer.endswith("batch")]
        return (min if workload == "latency" else max)(map(median, rivals or ours))

    print(f"\n{title}. Medians of {rounds}; ratio to the best peer; range; ms of CPU for each")
    for label in ours | theirs:
        spread = sorted(row[label]["figure"] for row in results)
        cpu = ", ".join(f"{part} {median(label, part):.2f}" for part in results[0][label] if part != "figure")
        figures = f"{median(label):9.1f}{median(label) / best(label):7.2f}x  {spread[0]:.1f} to {spread[-1]:.1f}"
        print(f"  {label:29}{figures}  {cpu}", flush=True)
    return {label: median(label) for label in ours | theirs}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--skip", action="append", default=[], metavar="SYSTEM")
    parser.add_argument("--chart", metavar="FILE")
    arguments = parser.parse_args()
    panels = {
        WORKLOADS[workload][0]: compare(workload, arguments.rounds, arguments.skip)
        for workload in arguments.workloads or WORKLOADS
    }
    if arguments.chart:
        from bench.chart import draw

        draw(arguments.chart, panels)
