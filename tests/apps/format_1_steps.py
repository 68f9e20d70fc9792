"""The app whose work format-1-steps.jsonl holds. Its names, steps and arguments must stay as they are."""

import asyncio
import os
import socket
from typing import Annotated

from pydantic import BaseModel, Field

from depute import Append, Denied, Depute, NotFound, StepFailed
from depute.tasks.core.unwrapping import unwrap
from tests.support.marks import mark

IS_WRITING = "FIXTURE_CLOCK_SHIFT" not in os.environ
LATER = 1800

app = Depute()
if not IS_WRITING:
    unwrap(app).store.clock_shift = int(os.environ["FIXTURE_CLOCK_SHIFT"])
elif "FIXTURE_HOST" in os.environ:
    socket.gethostname = lambda: os.environ["FIXTURE_HOST"]


async def stop_here(name):
    """Where the work stands in the fixture."""
    if IS_WRITING:
        mark(f"stopped in {name}")
        await asyncio.Event().wait()


async def after(seconds: float, name: str) -> str:
    mark(name)
    await asyncio.sleep(seconds)
    return name


def refuse(name):
    mark(name)
    raise ConnectionResetError("no route")


@app.subagent()
async def echo(ctx, text: str) -> str:
    return text


@app.subagent()
async def failed_step(ctx) -> list:
    seen = []
    try:
        await ctx.step("fetch", refuse, "fetch")
    except StepFailed as error:
        seen += [error.error_type, str(error)]
    try:
        await ctx.wait(["att_missing"])
    except NotFound:
        seen.append("not found")
    seen.append((await ctx.exec(["sh", "-c", 'echo "command $$" >> "$MARKS"; exit 3'], check=False)).exit_code)
    await ctx.sleep(LATER)
    return seen


@app.subagent(retries=1, retry_on=ConnectionError)
async def retried_step(ctx) -> str:
    """Only the stored names of the error's classes tell a replay that `retry_on` covers it."""
    try:
        return await ctx.step("fetch", lambda: refuse("first try") if IS_WRITING else mark("second try") or "fetched")
    finally:
        await stop_here("retried_step")


@app.subagent(capabilities=[])
async def denied_step(ctx) -> None:
    try:
        await ctx.step("deploy", lambda: mark("deploy") or ctx.require("deploy"))
    finally:
        await ctx.sleep(LATER)


@app.subagent()
async def suspended(ctx) -> list:
    """It is unloaded with two branches finished, and three that wait after a finished step."""

    async def sleeps():
        first = await ctx.step("before the sleep", after, 0.05, "before the sleep")
        await ctx.sleep(LATER)
        return [first, await ctx.step("after the sleep", after, 0, "after the sleep")]

    async def asks():
        await ctx.step("before the question", after, 0.01, "before the question")
        return await ctx.ask("Which colour?", str)

    async def waits():
        return await (await ctx.delegate(echo, "late", delay=LATER)).result(10 * LATER)

    slow, quick = ctx.step("slow", after, 0.1, "slow"), ctx.step("quick", after, 0, "quick")
    return await asyncio.gather(slow, quick, sleeps(), asks(), ctx.step("nested", waits))


@app.subagent()
async def killed(ctx) -> list:
    """Its worker died with one of its concurrent steps in flight."""

    async def unfinished() -> str:
        inner = await ctx.step("inner", after, 0.1, "inner")
        await stop_here("killed")
        return await after(0, f"after {inner}")

    return await asyncio.gather(ctx.step("unfinished", unfinished), ctx.step("finished", after, 0, "finished"))


@app.subagent()
async def with_tools(ctx) -> list:
    """Its worker died in a tool call that had taken a result and not yet stored its reply."""
    child = await ctx.delegate(echo, "for the model")
    if IS_WRITING:
        write = unwrap(app).store.write_entry

        async def write_all_but_the_reply(fence, *, identity, entry):
            if fence["attempt_id"] == ctx.attempt_id and identity.count("/") == 1 and "#tool" in identity:
                await stop_here("with_tools")
            return await write(fence, identity=identity, entry=entry)

        unwrap(app).store.write_entry = write_all_but_the_reply
    reply = await ctx.tools().results(wait=True)
    return [reply.attempt_ids == [child.id], "for the model" in reply]


class Cleanup(BaseModel):
    dry_run: bool = Field(False, serialization_alias="dryRun")


@app.subagent()
async def aliased(ctx, cleanup: Cleanup) -> bool:
    return cleanup.dry_run


@app.continuation(profile="reply")
async def reply(turn) -> None:
    async def draft() -> None:
        mark("draft")
        await turn.append("drafted in a step")

    await turn.step("draft", draft)
    await turn.delegate(echo, "asked in the turn")
    outputs = [result.output for result in await turn.wait()]
    await stop_here("reply")
    await turn.append(outputs)


class Work(BaseModel):
    trail: Annotated[list[str], Append] = []


flow = app.workflow("flow", Work)


@flow.node()
async def forbidden(ctx, state):
    mark("forbidden")
    raise Denied("not this one")


@flow.node()
async def sibling(ctx, state):
    await asyncio.sleep(0.1)
    await stop_here("sibling")
    return {"trail": ["sibling"]}
