"""Many pydantic-ai agents at once, with no durability, on Depute and on DBOS: `python -m bench.agents [SYSTEM ...]`.

Each agent makes 20 calls of a scripted server over HTTP. Each answer has 25 KB of prose, and all but the last ask for a
tool. A system's overhead is the processor time of its client, worker and store, less that of the same round with no
durability. The systems take turns, and each figure of time is the median of the rounds.
"""

import argparse
import asyncio
import json
import os
import re
import resource
import statistics
import time
from collections.abc import Iterator
from contextlib import suppress
from pydoc_data.topics import topics
from typing import Any

import psutil
import psycopg
import redis

from bench.lab import Lab, free_port, listens
from depute import Depute

ANSWER_BYTES, PIECE_BYTES = 25_000, 1000
MIB = 2**20
# Python's own reference, so that answers compress as real ones do. It is too short, so it goes on backward.
WORDS = " ".join(topics.values()).encode("ascii", "ignore").decode().split()
PROSE = " ".join([*WORDS, *reversed(WORDS)])


class Provider:
    """Speaks OpenAI's Chat Completions. It answers no agent's first call until it has them all."""

    def __init__(self, calls_each: int) -> None:
        self.calls_each = calls_each
        self.expect(0)

    def expect(self, agents: int) -> None:
        self.calls, self._agents, self._has_all = 0, agents, asyncio.Event()

    async def handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
        self.calls += 1
        if self.calls == self._agents:
            self._has_all.set()
        await self._has_all.wait()
        is_streamed = b'"stream":true' in body
        kind = b"text/event-stream" if is_streamed else b"application/json"
        number = body.count(b'"tool_call_id":')
        answer = _answer(number, number == self.calls_each - 1, len(body), is_streamed).encode()
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: %b\r\n\r\n%b" % (kind, answer))
        writer.close()


def _answer(number: int, is_last: bool, request_bytes: int, is_streamed: bool) -> str:
    text = PROSE[number * ANSWER_BYTES : (number + 1) * ANSWER_BYTES]
    call = {"index": 0, "id": f"call_{number}", "type": "function", "function": {"name": "save", "arguments": "{}"}}
    ending = {"role": "assistant"} | ({} if is_last else {"tool_calls": [call]})
    used = {"prompt_tokens": request_bytes // 4, "completion_tokens": ANSWER_BYTES // 4}
    usage, reason = used | {"total_tokens": sum(used.values())}, "stop" if is_last else "tool_calls"

    def completion(choice: dict[str, Any], **more: Any) -> str:
        kind = "chat.completion.chunk" if is_streamed else "chat.completion"
        about = {"id": f"answer_{number}", "object": kind, "created": 1, "model": "scripted"}
        return json.dumps(about | {"choices": [{"index": 0} | choice]} | more)

    def chunks() -> Iterator[str]:
        for start in range(0, len(text), PIECE_BYTES):
            yield completion({"delta": {"content": text[start : start + PIECE_BYTES]}})
        yield completion({"delta": ending, "finish_reason": reason}, usage=usage)
        yield "[DONE]"

    if is_streamed:
        return "".join(f"data: {chunk}\n\n" for chunk in chunks())
    return completion({"message": ending | {"content": text}, "finish_reason": reason}, usage=usage)


def _cpu(processes: list[psutil.Process]) -> float:
    """With that of their children, living or ended."""
    seconds = 0.0
    for process in (one for top in processes for one in (top, *top.children(recursive=True))):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


class Plain:
    """No durability."""

    def __init__(self, lab: Lab) -> None:
        others = set(psutil.Process().children())
        self._start_store(lab)
        self.store = [process for process in psutil.Process().children() if process not in others]
        self.worker = psutil.Process(self._start_worker(lab))

    def _start_store(self, lab: Lab) -> None:
        self._arguments = ["plain"]

    def _start_worker(self, lab: Lab) -> int:
        self._port = free_port()
        worker = lab.python("-m", "bench.agents_app", self._port, *self._arguments)
        lab.until(lambda: listens(self._port))
        return worker.pid

    async def run(self, agents: int) -> list[int]:
        """Returns the length of each one's output."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        writer.write(b"%d" % agents)
        writer.write_eof()
        lengths = await reader.read()
        writer.close()
        return list(map(int, lengths.split()))

    def stored_bytes(self) -> int:
        return 0


class OnDbos(Plain):
    def _start_store(self, lab: Lab) -> None:
        self._url = lab.postgres()
        self._arguments = ["dbos", self._url]

    def stored_bytes(self) -> int:
        with psycopg.connect(self._url) as connection:
            return int(connection.execute("SELECT pg_database_size('postgres')").fetchall()[0][0])


class OnDepute(Plain):
    def _start_store(self, lab: Lab) -> None:
        os.environ["DEPUTE_REDIS_URL"] = url = lab.redis()
        self._redis, self._session = redis.from_url(url), Depute().session("bench")

    def _start_worker(self, lab: Lab) -> int:
        return lab.python("-m", "depute", "-A", "bench.agents_app:app", "worker").pid

    async def run(self, agents: int) -> list[int]:
        attempts = await self._session.delegate_many("writer", [f"Book {number}" for number in range(agents)])
        return [len(result.output) for result in await self._session.wait(attempts)]

    def stored_bytes(self) -> int:
        memory = self._redis.info("memory")
        return int(memory["used_memory"] - memory["mem_not_counted_for_evict"] - memory["mem_clients_normal"])


SYSTEMS = {"plain": Plain, "depute": OnDepute, "dbos": OnDbos}


async def measure(system: Plain, provider: Provider, agents: int) -> dict[str, float]:
    """One round. Times are milliseconds for each model call."""
    provider.expect(agents)
    memory, stored = system.worker.memory_info().rss, system.stored_bytes()
    before = {"elapsed": time.perf_counter(), "worker": _cpu([system.worker]), "store": _cpu(system.store)}
    before["client"] = time.process_time()
    running = asyncio.create_task(system.run(agents))
    while not (await asyncio.wait([running], timeout=0.2))[0]:
        memory = max(memory, system.worker.memory_info().rss)
    after = {"client": time.process_time(), "elapsed": time.perf_counter()}
    after |= {"worker": _cpu([system.worker]), "store": _cpu(system.store)}
    assert running.result() == [ANSWER_BYTES] * agents and provider.calls == agents * provider.calls_each
    times = {name: 1000 * (after[name] - before[name]) / provider.calls for name in before}
    return times | {"memory": memory, "stored": (system.stored_bytes() - stored) / provider.calls}


def summary(own: list[dict[str, float]], plain: list[dict[str, float]]) -> dict[str, float]:
    def beyond_plain(*parts: str) -> list[float]:
        return [sum(one[part] - base[part] for part in parts) for one, base in zip(own, plain, strict=True)]

    # This process is the scripted server too, so only what it uses beyond that is the client's.
    overheads = beyond_plain("client", "worker", "store")
    figures = {f"{part}_ms": statistics.median(one[part] for one in own) for part in ("elapsed", "worker", "store")}
    figures |= {
        "overhead_ms": statistics.median(overheads),
        "least_overhead_ms": min(overheads),
        "most_overhead_ms": max(overheads),
        "elapsed_overhead_ms": statistics.median(beyond_plain("elapsed")),
        "worker_peak_mib": max(one["memory"] for one in own) / MIB,
        "stored_kib_a_call": statistics.mean(one["stored"] for one in own) / 1024,
    }
    return {name: round(value, 2) for name, value in figures.items()}


async def main(lab: Lab, names: list[str], agents: int, calls: int, rounds: int) -> None:
    provider = Provider(calls)
    server = await asyncio.start_server(provider.handle, "127.0.0.1", 0, backlog=4096)
    os.environ["BENCH_MODEL_URL"] = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    systems = {name: SYSTEMS[name](lab) for name in ("plain", *names)}
    for system in systems.values():
        await measure(system, provider, 2)
    results: dict[str, list[dict[str, float]]] = {name: [] for name in systems}
    for number in range(rounds):
        for name in reversed(systems) if number % 2 else systems:
            results[name].append(await measure(systems[name], provider, agents))
    for name, own in results.items():
        print(json.dumps({"system": name} | summary(own, results["plain"])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", nargs="*", default=["depute", "dbos"], help="depute or dbos; by default both")
    parser.add_argument("--agents", type=int, default=1000, help="how many run at once")
    parser.add_argument("--calls", type=int, default=20, choices=range(1, 21), metavar="N", help="of each agent")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--stream", action="store_true", help="stream every answer, in pieces of 1 KB")
    given = parser.parse_args()
    os.environ["BENCH_STREAM"] = "yes" * given.stream
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with Lab() as lab:
        asyncio.run(main(lab, given.systems, given.agents, given.calls, given.rounds))
