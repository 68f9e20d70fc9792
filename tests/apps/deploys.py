"""An app before a deploy, and with CHANGE set after one."""

import os

from pydantic import BaseModel

from depute import Context, Depute
from tests.support.marks import mark

CHANGE = os.environ.get("CHANGE")
app = Depute()


def fetch(topic: str) -> str:
    mark("fetch")
    return topic


@app.subagent(version="2" if CHANGE == "version" else "1")
async def researcher(ctx: Context, topic: str) -> bool:
    print("noise")
    await ctx.step("plan", fetch, topic)
    await ctx.step("load\x1b[2J" if CHANGE == "rename" else "fetch", fetch, topic)
    mark("after the last outcome")
    return await ctx.ask("Publish?")


class Order(BaseModel):
    total: int = 0


shop = app.workflow("shop", Order)


@shop.node()
async def approve(ctx: Context, state: Order) -> None:
    await ctx.step("quote" if CHANGE == "rename" else "price", fetch, "price")
    await ctx.ask("Approve?")
