import os

import httpx

from depute import Depute

app = Depute()
client = httpx.AsyncClient(timeout=None, trust_env=False)


async def get(url: str) -> str:
    return (await client.get(url)).text


def get_blocking(url: str) -> str:
    return httpx.get(url, timeout=None, trust_env=False).text


@app.subagent()
async def fetch(ctx, url: str) -> tuple[str, int]:
    return await get(url), os.getpid()


@app.subagent()
async def impatient(ctx, url: str) -> str:
    return await ctx.step("model", get, url, timeout=2.5)


@app.subagent()
def impatient_blocking(ctx, url: str) -> str:
    return ctx.step("model", get_blocking, url, timeout=2.5)
