"""The agents in the picture of the timeline. Their models and tools are scripted, and only take time."""

import asyncio
from collections import Counter
from typing import Any

from depute import Context, Depute

app = Depute()
_tries: Counter[str] = Counter()
SOURCES = {"arxiv": (1.9, 14), "patents": (1.1, 6), "news": (1.3, 23)}


async def model(ctx: Context, seconds: float, tokens: int, answer: Any) -> Any:
    await asyncio.sleep(seconds)
    await ctx.spend(tokens=tokens, cost=round(tokens * 9e-6, 4))
    return answer


async def search(source: str) -> dict[str, int]:
    seconds, hits = SOURCES[source]
    await asyncio.sleep(seconds)
    _tries[source] += 1
    if source == "patents" and _tries[source] == 1:
        raise ConnectionError("503 from the search service")
    return {"hits": hits}


@app.subagent()
async def reader(ctx: Context, pages: int) -> str:
    return str(await ctx.step("summarise", model, ctx, pages / 9, pages * 730, "Sulfide cells lead on conductivity."))


@app.subagent()
async def fact_checker(ctx: Context) -> str:
    return str(await ctx.step("check", model, ctx, 1.6, 5120, "11 of 12 claims hold."))


async def outline(ctx: Context) -> dict[str, Any]:
    sections = ["Where sulfide and oxide cells stand", "What limits production", "Cost per kWh by 2030"]
    plan = {"title": "Solid-state batteries: what ships next", "sections": sections, "sources": 43}
    return dict(await model(ctx, 2.2, 18_430, plan))


@app.subagent()
async def researcher(ctx: Context, topic: str) -> str:
    await ctx.step("plan", model, ctx, 1.4, 2310, list(SOURCES))
    await asyncio.gather(*(ctx.step(f"search {one}", search, one, retries=2) for one in SOURCES))
    await ctx.delegate_many(reader, [14, 23])
    await ctx.delegate(fact_checker)
    await ctx.wait()
    await ctx.step("outline", outline, ctx)
    await ctx.ask("Write it up for $0.40?")
    await ctx.messages()
    await ctx.receive("figures_ready")
    return str(await ctx.step("write the report", model, ctx, 60, 41_000, f"A report on {topic}"))
