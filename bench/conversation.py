"""What a turn costs as its conversation grows: `python -m bench.conversation`. It prints a line for each handler."""

import asyncio
import json
import statistics
import time
from typing import Any

import redis
from pydantic_ai import Agent
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel

from depute import Depute, Session, Turn
from depute.integrations.pydantic_ai import parent
from depute.tasks.core.unwrapping import unwrap

TEXT, WINDOW, MEASURED = "word " * 200, 20, 10
app = Depute()


@app.continuation(profile="compacting")
async def compacting(turn: Turn) -> None:
    if len(history := await turn.transcript(compacted=True)) > WINDOW:
        await turn.compact([TEXT, history[-1]])
    await turn.append(TEXT)


@app.continuation(profile="whole")
async def whole(turn: Turn) -> None:
    await turn.transcript()
    await turn.append(TEXT)


async def summarise(history: list[ModelMessage]) -> list[ModelMessage]:
    return [ModelRequest(parts=[UserPromptPart(TEXT)]), history[-1]] if len(history) > WINDOW else history


async def reply(history: list[ModelMessage], info: Any) -> ModelResponse:
    return ModelResponse(parts=[TextPart(TEXT)])


parent(app, Agent(FunctionModel(reply), capabilities=[ProcessHistory(summarise)]), profile="pydantic-ai", stream=False)


async def talk(session: Session, turns: int) -> None:
    for _ in range(turns):
        await (await session.send(TEXT)).result()


async def cost(session: Session, client: redis.Redis) -> tuple[float, float]:
    """Of one turn, over a whole cycle of compaction: milliseconds of processor time, and KiB read from Redis."""

    def meters() -> tuple[float, float]:
        info: Any = client.info()
        seconds = time.process_time() + info["used_cpu_sys"] + info["used_cpu_user"]
        return 1000 * seconds, info["total_net_output_bytes"] / 1024

    before = meters()
    await talk(session, MEASURED)
    after = meters()
    return (after[0] - before[0]) / MEASURED, (after[1] - before[1]) / MEASURED


async def main() -> None:
    async with app.local():
        client = redis.from_url(unwrap(app).store.url)
        for profile in ("compacting", "pydantic-ai", "whole"):
            long, rounds = app.session(profile, profile=profile), []
            await talk(long, 1000)
            for number in range(9):  # in pairs, so that the machine's drift falls on both
                short = app.session(f"{profile}-{number}", profile=profile)
                await talk(short, 10)
                rounds.append((*await cost(short, client), *await cost(long, client)))
            names = ("ms_at_10", "kib_at_10", "ms_at_1000", "kib_at_1000")
            medians = (round(statistics.median(column), 1) for column in zip(*rounds, strict=True))
            print(json.dumps({profile: dict(zip(names, medians, strict=True))}), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
