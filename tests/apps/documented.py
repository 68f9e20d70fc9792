"""Declares the names that the docs' shell snippets use."""

from collections import Counter

from pydantic import BaseModel

from depute import Depute
from tests.support.marks import mark

app = Depute()
app.limit("openai", tokens="200000/m")
app.limit("tenant", cost="5/d", per="tenant")
app.command("draw", ["echo", "a drawing"], pty=True)
app.command(
    "edit", ["sh", "-ec", "touch edited; git add .; git -c user.name=a -c user.email=a@example.com commit -m a"]
)


@app.subagent()
async def researcher(ctx, topic: str) -> str:
    if topic[0].isupper():  # it is the name of an error
        raise type(topic, (Exception,), {})
    return f"notes on {topic}"


@app.subagent()
async def crawler(ctx) -> None: ...


@app.subagent()
async def count_words(ctx, text: str) -> dict[str, int]:
    return Counter(text.split())


@app.subagent()
async def receive(ctx, name: str) -> dict:
    mark(await ctx.callback_url(name))
    return await ctx.receive(name, dict)


class Nothing(BaseModel): ...


@app.workflow("review", Nothing).node()
async def check(ctx, state) -> None:
    await ctx.log("a review\n")


@app.continuation()
async def answer(turn) -> None:
    await turn.append({"role": "assistant", "content": "a reply"})


app.schedule("markets", researcher, "the markets", cron="0 7 * * *", session="desk")
