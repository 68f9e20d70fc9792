"""Named limits and budgets, on two workers: `python -m bench.limits`. It prints a line for each question."""

import asyncio
import importlib
import json
import os
import random
import statistics
import subprocess
import time
from types import ModuleType
from typing import Any

from bench.lab import Lab
from depute import Budget
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.allowances import allowance_page
from depute.tasks.engine.inspection import Inspector

BACKLOG, KILLS = 5000, 5


class Provider:
    """Counts tokens, and answers 429 past its own bucket or its own concurrency."""

    def __init__(self, tokens_a_second: int, concurrency: int) -> None:
        self._rate, self._concurrency = tokens_a_second, concurrency
        self._level, self._at, self._running = 0.0, 0.0, 0
        self.reset()

    def reset(self) -> None:
        self.calls: list[tuple[float, int]] = []
        self.refused = 0

    @property
    def tokens(self) -> int:
        return sum(tokens for _, tokens in self.calls)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if line := await reader.readline():
            writer.write(json.dumps(await self._answer(**json.loads(line))).encode() + b"\n")
        writer.close()

    async def _answer(self, tokens: int, seconds: float) -> dict[str, int]:
        now = time.monotonic()
        self._level, self._at = max(self._level - (now - self._at) * self._rate, 0), now
        if self._level + tokens > self._rate or self._running >= self._concurrency:
            self.refused += 1
            return {"status": 429}
        self._level, self._running = self._level + tokens, self._running + 1
        self.calls.append((now, tokens))
        await asyncio.sleep(seconds)
        self._running -= 1
        return {"status": 200, "tokens": tokens}


def job(limits: list[str], *tokens: int, seconds: float = 0.1) -> dict[str, Any]:
    return {"limits": limits, "requests": [{"tokens": count, "seconds": seconds} for count in tokens]}


async def saturate(agents: ModuleType, provider: Provider) -> str:
    session, sizes = agents.app.session("saturate"), random.Random(1)
    jobs = [job(["provider"], *(sizes.randint(400, 1000) for _ in range(5))) for _ in range(200)]
    await session.delegate_many(agents.caller, jobs)
    await session.wait()
    allowed = agents.TOKENS_A_SECOND * (provider.calls[-1][0] - provider.calls[0][0] + 1)
    return f"{len(provider.calls)} calls, {provider.refused} refused, at {provider.tokens / allowed:.1%} of the allowed"


async def neighbours(agents: ModuleType, provider: Provider) -> str:
    quiet, noisy = (agents.app.session(name, metadata={"tenant": name}) for name in ("quiet", "noisy"))
    small = job(["roomy", "tenant"], 1, seconds=0)

    async def latency() -> str:
        times = []
        for _ in range(200):
            began = time.perf_counter()
            await (await quiet.delegate(agents.caller, small)).result()
            times.append(1000 * (time.perf_counter() - began))
            await asyncio.sleep(0.06)
        return f"p50 {statistics.median(times):.1f} ms and p95 {statistics.quantiles(times, n=20)[-1]:.1f} ms"

    async def waiting() -> int:
        return (await allowance_page(unwrap(agents.app), "tenant", "noisy")).allowances[0].waiting

    alone = await latency()
    await noisy.delegate_many(agents.caller, [small] * (BACKLOG + 1000))
    while await waiting() < BACKLOG or (await Inspector(unwrap(agents.app)).overview()).load.backlogs[0].depth:
        await asyncio.sleep(0.5)
    beside, left = await latency(), await waiting()
    await noisy.delete()
    return f"a quiet tenant takes {alone} alone, and {beside} beside {left:,} waiting steps"


async def family(agents: ModuleType, provider: Provider) -> str:
    session = agents.app.session("family")
    await (await session.delegate(agents.parent, job([], 1000), budget=Budget(tokens=5000))).result()
    return f"fifty children under a budget of 5,000 tokens used {provider.tokens:,}"


async def kills(agents: ModuleType, provider: Provider, lab: Lab, workers: list[subprocess.Popen[bytes]]) -> str:
    session = agents.app.session("kills", metadata={"tenant": "kills"})
    await session.delegate_many(agents.caller, [job(["provider"], *[500] * 20)] * 100)
    in_flight = 0
    for _ in range(KILLS):
        await asyncio.sleep(8)
        killed_at = time.monotonic()
        workers.pop(0).kill()
        await asyncio.sleep(0.05)
        in_flight += sum(at > killed_at - 0.15 for at, _ in provider.calls)
        workers.append(start_worker(lab))
    statuses = {result.status for result in await session.wait()}
    counted = sum(row.tokens for row in await agents.app.usage(by="tenant") if row.group == "kills")
    return (
        f"after {KILLS} kills all are {' or '.join(statuses)}; usage is {counted:,} tokens of the provider's "
        f"{provider.tokens:,}, so {(provider.tokens - counted) // 500} calls are missing, and both workers had up to "
        f"{in_flight} in flight; {provider.refused} refused"
    )


def start_worker(lab: Lab) -> subprocess.Popen[bytes]:
    return lab.python("-m", "depute", "-A", "bench.limits_app:app", "worker")


async def main() -> None:
    with Lab() as lab:
        os.environ["DEPUTE_REDIS_URL"] = lab.redis()
        agents = importlib.import_module("bench.limits_app")
        provider = Provider(agents.TOKENS_A_SECOND, agents.CONCURRENCY)
        async with await asyncio.start_server(provider.serve, "127.0.0.1", 0) as server:
            os.environ["PROVIDER_PORT"] = str(server.sockets[0].getsockname()[1])
            workers = [start_worker(lab) for _ in range(2)]
            while len((await Inspector(unwrap(agents.app)).fleet()).workers) < len(workers):
                await asyncio.sleep(0.1)
            for measure in (saturate, family, neighbours):
                print(await measure(agents, provider), flush=True)
                await asyncio.sleep(2)
                provider.reset()
            print(await kills(agents, provider, lab, workers))


if __name__ == "__main__":
    asyncio.run(main())
