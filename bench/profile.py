"""Where Redis's time goes in one of Depute's workloads: `python -m bench.profile jobs|batch|latency|waves|steps`.

Redis's slow log, with its threshold lowered, times each batch of a script's calls.
"""

import asyncio
import sys
from collections import defaultdict
from importlib.resources import files

import redis

from bench import once
from bench.lab import Lab
from bench.systems import depute
from depute.records.settings import SHARED, Settings
from depute.store.scripts import build


def logged_batches(server: redis.Redis) -> dict[str, list[int]]:
    """The microseconds of each batch in the slow log, by script."""
    scripts = [path.name.removesuffix(".lua") for path in files("depute.store").joinpath("lua").iterdir()]
    # A client's scripts read the settings that workers publish, so they differ from a worker's.
    names = {
        build(name, Settings(), followed).sha: name for name in scripts if name != "lib" for followed in ((), SHARED)
    }
    batches: dict[str, list[int]] = defaultdict(list)
    for entry in server.slowlog_get(10**6):
        if (words := entry["command"].split())[0] == b"EVALSHA":
            batches[names.get(words[1].decode(), "kombu's")].append(entry["duration"])
    return batches


async def profile(url: str, workload: str) -> None:
    server, count = redis.from_url(url), once.size_of(workload)
    server.config_set("slowlog-log-slower-than", 30, "slowlog-max-len", 10**6)
    async with depute.connect(url) as client:
        await once.warm_up(client, workload)
        server.config_resetstat()
        server.slowlog_reset()
        figure = await once.measure(client, workload, count)
    stats = {name: stat for name, stat in server.info("commandstats").items() if name != "cmdstat_evalsha"}
    print(f"{workload}: {figure:.1f}. For each of {count}:")
    for name, times in sorted(logged_batches(server).items(), key=lambda pair: -sum(pair[1])):
        print(f"  {name:18}{len(times) / count:6.2f} batches{sum(times) / count:6.0f} µs")
    commands, spent = (sum(stat[part] for stat in stats.values()) / count for part in ("calls", "usec"))
    print(f"  Redis's own commands, mostly within those: {commands:.0f}, which take {spent:.0f} µs")


if __name__ == "__main__":
    with Lab() as lab:
        url = depute.start(lab)
        once.serve(lab, depute, url)
        asyncio.run(profile(url, sys.argv[1]))
