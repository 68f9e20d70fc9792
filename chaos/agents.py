"""The app that the workers run."""

import asyncio
import os
import random
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel

from chaos.evidence import Planned, begin_turn, confirm, finish_turn, note_results, traced_step
from chaos.observations import Accepted, Began, Consumed, Held, Ledger, Paced, Stepped, Up, Wrote, note
from depute import Append, Attempt, Context, Depute, Goto, Result, RetryAfter, Sum, SyncContext, Turn

CONCURRENCY, SESSION_CONCURRENCY, STARTS_A_SECOND = 3, 2, 10
_WIDTH = 3

app = Depute()


class Job(BaseModel):
    request: str
    owed_to: str
    depth: int = 0
    asked_at: float = 0


class Answer(BaseModel):
    """No two calls of a function return the same."""

    generation: int
    nonce: str


def _begin(ctx: Context | SyncContext, job: Job) -> Answer:
    note(Began(ctx.attempt_id, ctx.session_id, ctx.generation, time.monotonic(), job.request, job.owed_to))
    return Answer(generation=ctx.generation, nonce=os.urandom(4).hex())


def note_accepted(session: str, attempts: list[Attempt[Answer]], jobs: list[Job]) -> None:
    note(*(Accepted(one.id, session, job.request, job.owed_to) for one, job in zip(attempts, jobs, strict=True)))


@app.lifespan
async def announce() -> AsyncIterator[None]:
    note(Up(os.environ["CHAOS_PROCESS"]))
    yield


@app.subagent()
async def leaf(ctx: Context, job: Job) -> Answer:
    return _begin(ctx, job)


@app.subagent()
def blocking(ctx: SyncContext, job: Job) -> Answer:
    answer = _begin(ctx, job)
    ctx.step("work", time.sleep, 0.05, returns=type(None))
    ctx.log("worked\n")
    return answer


@app.subagent()
async def tree(ctx: Context, job: Job) -> Answer:
    """Reads its children one by one, or leaves them unread. Some sleep for long enough to be unloaded."""
    answer, dice = _begin(ctx, job), random.Random(job.request)
    await traced_step(ctx, f"{job.request} plan", dice.uniform(0, 0.3))
    jobs = [Job(request=f"{job.request}.{n}", owed_to=ctx.attempt_id, depth=job.depth - 1) for n in range(_WIDTH)]
    note_accepted(ctx.session_id, await ctx.delegate_many(tree if job.depth > 1 else leaf, jobs), jobs)
    if dice.random() < 0.2:
        await ctx.sleep(1.3)
    for place in range(dice.choice([1, _WIDTH, _WIDTH, _WIDTH])):
        results = await ctx.wait(until="any")
        note_results(results)
        note(Consumed(f"wait {place} of {ctx.attempt_id}", [result.attempt_id for result in results]))
        if not results:
            break
    return answer


@app.subagent()
async def scribe(ctx: Context, job: Job) -> Answer:
    """Writes for seconds on end, so that an owner which was cut off comes back to find another at work."""
    answer = _begin(ctx, job)
    await traced_step(ctx, f"{job.request} open")
    for count in range(6):
        sent_at = time.monotonic()
        await ctx.append([ctx.generation, count])
        note(Wrote(ctx.attempt_id, ctx.generation, sent_at))
        await asyncio.sleep(0.7)
    entries: list[Any] = await ctx.transcript()
    note(Ledger(ctx.attempt_id, entries))
    return answer


@app.subagent(concurrency=CONCURRENCY, session_concurrency=SESSION_CONCURRENCY)
async def limited(ctx: Context, job: Job) -> Answer:
    """Gives up its limits for a sleep, and has to retake them."""
    answer = _begin(ctx, job)
    for stint in ("before", "after"):
        since = time.monotonic()
        await asyncio.sleep(0.08)
        until = await confirm(ctx, stint)
        note(
            Held("limit", "concurrency", CONCURRENCY, ctx.attempt_id, since, until),
            Held("limit", f"concurrency in {ctx.session_id}", SESSION_CONCURRENCY, ctx.attempt_id, since, until),
        )
        if stint == "before":
            await ctx.sleep(0.1)
    return answer


@app.subagent(rate=f"{STARTS_A_SECOND}/s")
async def paced(ctx: Context, job: Job) -> Answer:
    note(Paced(STARTS_A_SECOND, job.asked_at, time.monotonic()))
    return _begin(ctx, job)


@app.subagent(retries=1)
async def flaky(ctx: Context, job: Job) -> Answer:
    answer, dice = _begin(ctx, job), random.Random(job.request)
    await traced_step(ctx, f"{job.request} try")
    if ctx.generation <= dice.choice([1, 1, 2]):
        raise dice.choice([Planned(), Planned(), RetryAfter(0.1)])
    return answer


@app.subagent(recoveries=0)
async def asker(ctx: Context, job: Job) -> Answer:
    answer = _begin(ctx, job)
    with suppress(TimeoutError):
        await ctx.ask("Go on?", timeout=1.5)
    return answer


@app.subagent()
async def commander(ctx: Context, job: Job) -> Answer:
    """Starts processes that would outlast the run, were they not ended for it."""
    answer, sleep = _begin(ctx, job), os.path.join(os.environ["CHAOS_FOLDER"], "sleep")
    first = await ctx.exec(["sh", "-c", 'echo "$RUN"', sleep], env={"RUN": str(ctx.generation)}, key="first")
    note(Stepped(f"{job.request} command", ctx.attempt_id, int(first.output)))
    await ctx.exec(["sh", "-c", '"$0" 3600 & "$0" 1.5', sleep])
    return answer


@app.continuation()
async def wake(turn: Turn) -> None:
    since = begin_turn(turn)
    await finish_turn(turn, since, await work_in_turn(turn, random.Random(turn.attempt_id), 0.1))


async def work_in_turn(turn: Turn, dice: random.Random, chance_of_child: float) -> list[Result]:
    await traced_step(turn, f"{turn.attempt_id} reply", dice.uniform(0, 0.15))
    if dice.random() >= chance_of_child:
        return []
    job = Job(request=f"{turn.attempt_id} child", owed_to=turn.session_id)
    note_accepted(turn.session_id, [await turn.delegate(leaf, job)], [job])
    return await turn.wait(until="any", timeout=0.3) if dice.random() < 0.5 else []


class Survey(BaseModel):
    request: str
    width: int
    rounds: int
    fails_once: bool
    round: Annotated[int, Sum] = 0
    total: Annotated[int, Sum] = 0
    visits: Annotated[list[str], Append] = []

    def final(self) -> dict[str, Any]:
        """Worked out without the engine."""
        visits = [f"{n}:{who}" for n in range(self.rounds) for who in [*range(self.width), "child"]]
        total = self.rounds * sum(range(1, self.width + 1))
        return self.model_dump() | {"round": self.rounds, "total": total, "visits": visits}


survey = app.workflow("survey", Survey)


@survey.node(each=lambda state: range(state.width))
async def visit(ctx: Context, state: Survey, item: int) -> dict[str, Any]:
    await traced_step(ctx, f"{state.request} visit {state.round}:{item}", 0.1 * item)
    return {"visits": [f"{state.round}:{item}"], "total": item + 1}


@survey.node()
async def consult(ctx: Context, state: Survey) -> dict[str, Any]:
    job = Job(request=f"{state.request}.{state.round}", owed_to=ctx.attempt_id)
    child = await ctx.delegate(leaf, job)
    note_accepted(ctx.session_id, [child], [job])
    note_results(await ctx.wait([child]))
    note(Consumed(f"round {state.round} of {state.request}", [child.id]))
    return {"visits": [f"{state.round}:child"]}


@survey.node(after=[visit, consult])
async def judge(ctx: Context, state: Survey) -> Goto | dict[str, Any]:
    if state.round + 1 < state.rounds:
        return Goto(visit, consult, update={"round": 1})

    async def occurrence() -> str:
        return ctx.attempt_id

    await traced_step(ctx, f"{state.request} judge")
    if state.fails_once and await ctx.step("first occurrence", occurrence) == ctx.attempt_id:
        raise Planned
    return {"round": 1}
