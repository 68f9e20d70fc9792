"""The agent of `bench.agents`, and its worker on each system. BENCH_MODEL_URL names the scripted server."""

import asyncio
import gc
import os
import sys
from collections.abc import AsyncIterable, Awaitable, Callable
from itertools import cycle
from typing import Any

import httpx2
from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

IS_STREAMED = bool(os.environ.get("BENCH_STREAM"))
Run = Callable[[str], Awaitable[str]]


class Pools(httpx2.AsyncBaseTransport):
    """One pool's time for a request grows with its connections, which at 1,000 would hide all else."""

    def __init__(self) -> None:
        self._pools = cycle([httpx2.AsyncHTTPTransport(verify=False) for _ in range(200)])

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await next(self._pools).handle_async_request(request)


async def save() -> str:
    """Saves the chapter."""
    return "saved"


async def ignore(ctx: Any, events: AsyncIterable[Any]) -> None:
    async for _ in events:
        pass


def make_agent(tool: Callable[..., Any] = save, **options: Any) -> Agent[Any, str]:
    http = httpx2.AsyncClient(transport=Pools(), timeout=None, trust_env=False)
    client = AsyncOpenAI(base_url=os.environ["BENCH_MODEL_URL"], api_key="none", http_client=http, timeout=None)
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))
    return Agent(model, name="writer", tools=[tool], **options)


def depute() -> Any:
    from depute import Depute
    from depute.integrations.pydantic_ai import subagent

    app = Depute()
    subagent(app, make_agent(), stream=IS_STREAMED)
    return app


def plain() -> Run:
    agent = make_agent()

    async def run(prompt: str) -> str:
        return (await agent.run(prompt, event_stream_handler=ignore if IS_STREAMED else None)).output

    return run


def dbos(url: str) -> Run:
    """Its workflows are called directly, which spares it a queue and all polling. The tool is a step, as in Depute."""
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False, "log_level": "WARNING"})
    durability = DBOSDurability(event_stream_handler=ignore if IS_STREAMED else None)
    agent = make_agent(DBOS.step()(save), capabilities=[durability])

    @DBOS.workflow()
    async def run(prompt: str) -> str:
        return (await agent.run(prompt)).output

    DBOS.launch()
    return run


async def serve(port: int, run: Run) -> None:
    """For each connection, runs as many agents at once as it names, and says how long each one's answer is."""

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            outputs = await asyncio.gather(*(run(f"Book {number}") for number in range(int(await reader.read() or 0))))
            writer.write(" ".join(str(len(output)) for output in outputs).encode())
        finally:
            writer.close()

    # As `depute worker` does, which would otherwise seem to have less overhead than it has.
    gc.freeze()
    gc.set_threshold(10_000)
    await (await asyncio.start_server(handle, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    port, system, *arguments = sys.argv[1:]
    asyncio.run(serve(int(port), {"plain": plain, "dbos": dbos}[system](*arguments)))
else:
    app = depute()
