"""User code for strict mypy. It is never run. An ignore that is not needed is an error, so each marks a refusal."""

from typing import Any, assert_type

from pydantic import BaseModel, JsonValue

from depute import (
    AgentProcess,
    Attempt,
    AttemptRecord,
    Context,
    Depute,
    Event,
    Question,
    Result,
    Subagent,
    SyncAttempt,
    SyncContext,
    SyncTurn,
    Turn,
)
from depute.testing import run, run_sync

app = Depute()


class Report(BaseModel):
    pages: int


async def search(topic: str) -> Report:
    return Report(pages=len(topic))


def count(report: Report) -> int:
    return report.pages


@app.subagent(role="explore")
async def researcher(ctx: Context, topic: str) -> Report:
    report = assert_type(await ctx.step("search", search, topic), Report)
    assert_type(await ctx.step("count", count, report, retries=2), int)
    assert_type(await ctx.ask("Go on?"), bool)
    assert_type(await ctx.ask("Which?", Report), Report)
    assert_type(await ctx.messages(), list[str])
    await ctx.step("search", search, 1)  # type: ignore[arg-type]
    await ctx.spend(tokens="many")  # type: ignore[arg-type]
    return report


@app.subagent()
def counter(ctx: SyncContext) -> int:
    report = assert_type(ctx.step("search", search, "leases"), Report)
    assert_type(ctx.ask("Go on?"), bool)
    assert_type(ctx.ask("Which?", Report), Report)
    assert_type(ctx.messages(), list[str])
    assert_type(ctx.delegate(researcher, "leases").result(), Report)
    ctx.step("search", search, 1)  # type: ignore[arg-type]
    ctx.spend(tokens="many")  # type: ignore[arg-type]
    return assert_type(ctx.step("count", count, report), int)


@app.continuation()
async def wake(turn: Turn) -> None:
    assert_type(turn.prompt, str)


@app.continuation(profile="blocking")
def wake_blocking(turn: SyncTurn) -> None:
    assert_type(turn.results, list[Result])


assert_type(researcher, Subagent[str, Report])
assert_type(counter, Subagent[None, int])
app.subagent(role="boss")  # type: ignore[arg-type]


async def asynchronous() -> None:
    session = app.session("s")
    attempt = assert_type(await session.delegate(researcher, "leases", priority=1), Attempt[Report])
    assert_type(await attempt.result(), Report)
    assert_type(await attempt.record(), AttemptRecord)
    assert_type(await session.delegate(counter), Attempt[int])
    assert_type(await session.delegate("by name", 1), Attempt[Any])
    assert_type(await session.delegate_many(researcher, ["a"]), list[Attempt[Report]])
    assert_type(await session.wait([attempt]), list[Result])
    assert_type(await session.processes(), list[AgentProcess])
    assert_type(await app.questions(), list[Question])
    assert_type(await run(researcher, "leases", steps={"count": 1}), Report)
    async with session.turn() as turn:
        assert_type(turn, Turn)
        assert_type(await turn.transcript(), list[JsonValue])
    async for event in session.events():
        assert_type(event, Event)
    await session.delegate(researcher, 1)  # type: ignore[misc]
    await session.delegate(researcher)  # type: ignore[arg-type]
    await session.delegate(counter, notify="loudly")  # type: ignore[call-overload]


def blocking() -> None:
    session = app.sync.session("s")
    attempt = assert_type(session.delegate(researcher, "leases", priority=1), SyncAttempt[Report])
    assert_type(attempt.result(), Report)
    assert_type(attempt.record(), AttemptRecord)
    assert_type(session.delegate(counter), SyncAttempt[int])
    assert_type(session.delegate("by name", 1), SyncAttempt[Any])
    assert_type(session.delegate_many(researcher, ["a"]), list[SyncAttempt[Report]])
    assert_type(session.wait([attempt]), list[Result])
    assert_type(session.processes(), list[AgentProcess])
    assert_type(app.sync.questions(), list[Question])
    assert_type(run_sync(counter), int)
    with session.turn() as turn:
        assert_type(turn, SyncTurn)
        assert_type(turn.transcript(), list[JsonValue])
    for event in session.events():
        assert_type(event, Event)
    session.delegate(researcher, 1)  # type: ignore[misc]
    session.delegate(researcher)  # type: ignore[arg-type]
    session.delegate(counter, notify="loudly")  # type: ignore[call-overload]
    attempt.steer(1)  # type: ignore[arg-type]
