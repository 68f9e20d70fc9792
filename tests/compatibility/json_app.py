"""The app on which test_json_output.py runs the commands. It has something for every list that they print."""

from pydantic import BaseModel

from depute import Depute

app = Depute()
provider = app.limit("provider", tokens="1000/m")
app.command("draw", ["echo", "a drawing"], pty=True)


@app.subagent()
async def echo(ctx, text: str) -> str:
    await ctx.step("model", lambda: None, limits=[provider])
    await ctx.spend(tokens=1)
    return text


@app.subagent()
async def fail(ctx) -> None:
    raise RuntimeError("no good")


@app.subagent()
async def approve(ctx) -> bool:
    return await ctx.ask("Ship it?", bool)


class Review(BaseModel):
    fails: bool = False


@app.workflow("review", Review).node()
async def read(ctx, state) -> None:
    if state.fails:
        raise RuntimeError("no good")


@app.continuation(profile="chat")
async def answer(turn) -> None:
    await turn.append({"role": "assistant", "content": "a reply"})


app.schedule("yearly", echo, "a tick", cron="0 0 1 1 *", overlap="allow")
