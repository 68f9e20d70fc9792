"""The Depute app that the benchmarks of limits run. Its model is the provider of bench/limits.py."""

import asyncio
import json
import os
from typing import Any

from depute import Budget, Context, Depute, RetryAfter

TOKENS_A_SECOND, CONCURRENCY, RESERVED = 20_000, 50, 1000

app = Depute()
provider = app.limit("provider", tokens=f"{TOKENS_A_SECOND * 98 // 100}/s", concurrency=CONCURRENCY)
roomy = app.limit("roomy", concurrency=CONCURRENCY)
tenant = app.limit("tenant", requests="20/s", per="tenant")


async def call_model(ctx: Context, request: dict[str, Any]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ["PROVIDER_PORT"]))
    writer.write(json.dumps(request).encode() + b"\n")
    reply = json.loads(await reader.readline())
    writer.close()
    if reply["status"] == 429:
        raise RetryAfter(1)
    await ctx.spend(tokens=reply["tokens"])


@app.subagent(recoveries=20)
async def caller(ctx: Context, job: dict[str, Any]) -> None:
    for number, request in enumerate(job["requests"]):
        await ctx.step(f"{number}", call_model, ctx, request, limits=job["limits"], reserve=Budget(tokens=RESERVED))


@app.subagent()
async def parent(ctx: Context, job: dict[str, Any]) -> None:
    await ctx.delegate_many(caller, [job] * 50)
    await ctx.wait()
