"""Limits on starting, named limits with reservations, and a budget that a tree shares."""

import asyncio
import random
import time
from collections.abc import Iterator
from typing import NamedTuple

from chaos.acts import Act, Acts
from chaos.app import Answer, Job, app, begin, confirm
from chaos.observations import Held, Observations, Paced, grouped, note, observed
from chaos.work.jobs import cancel_soon
from depute import Budget, Context

_CONCURRENCY, _SESSION_CONCURRENCY, _STARTS_A_SECOND = 3, 2, 10
_CALLS_AT_ONCE, _TOKENS_A_SECOND, _RESERVED, _BUDGET = 3, 400, 100, 600
# Longer than the tenant's rate puts between two calls, or a tree's calls would not overlap as its budget runs out.
_CALL_SECONDS = 2 * _RESERVED / _TOKENS_A_SECOND

provider = app.limit("provider", concurrency=_CALLS_AT_ONCE)
tenant = app.limit("tenant", tokens=f"{_TOKENS_A_SECOND}/s", per="tenant")


@observed
class Used(NamedTuple):
    """As a step uses tokens that it has reserved from the budget of `holder`."""

    holder: str
    tokens: int


@app.subagent(concurrency=_CONCURRENCY, session_concurrency=_SESSION_CONCURRENCY)
async def limited(ctx: Context, job: Job) -> Answer:
    """Gives up its limits for a sleep, and has to retake them."""
    answer = begin(ctx, job)
    for stint in ("before", "after"):
        since = time.monotonic()
        await asyncio.sleep(0.08)
        until = await confirm(ctx, stint)
        note(
            Held("limit", "concurrency", _CONCURRENCY, ctx.attempt_id, since, until),
            Held("limit", f"concurrency in {ctx.session_id}", _SESSION_CONCURRENCY, ctx.attempt_id, since, until),
        )
        if stint == "before":
            await ctx.sleep(0.1)
    return answer


@app.subagent(rate=f"{_STARTS_A_SECOND}/s")
async def paced(ctx: Context, job: Job) -> Answer:
    note(Paced("starts", _STARTS_A_SECOND, 1, 1, job.asked_at, time.monotonic()))
    return begin(ctx, job)


@app.subagent()
async def spender(ctx: Context, job: Job) -> Answer:
    answer = begin(ctx, job)

    async def call_model() -> None:
        since, tokens = time.monotonic(), random.choice([_RESERVED, _RESERVED, _RESERVED // 2])
        allowance = f"the tokens of {ctx.metadata['tenant']}"
        note(Used(job.owed_to, tokens))
        note(Paced(allowance, _TOKENS_A_SECOND, _TOKENS_A_SECOND, tokens, job.asked_at, since))
        await asyncio.sleep(_CALL_SECONDS)
        until = time.monotonic()
        await ctx.spend(tokens=tokens)  # each try's spending is a write of its own
        note(Held("limit", "the provider", _CALLS_AT_ONCE, ctx.attempt_id, since, until))

    for number in range(2):
        await ctx.step(f"call {number}", call_model, limits=[provider, tenant], reserve=Budget(tokens=_RESERVED))
    return answer


@app.subagent(budget=Budget(tokens=_BUDGET))
async def treasurer(ctx: Context, job: Job) -> Answer:
    """Its children want more than it has, so some of them fail."""
    answer = begin(ctx, job)
    jobs = [Job(request=f"{job.request}.{n}", owed_to=ctx.attempt_id, asked_at=job.asked_at) for n in range(5)]
    await ctx.delegate_many(spender, jobs)
    return answer


async def crowd(act: Act) -> None:
    attempts = await act.delegate(limited, 4)
    if act.dice.random() < 0.3:
        await cancel_soon(act, attempts[0], attempts[0].id)


async def rush(act: Act) -> None:
    await act.delegate(paced, 5)


async def spend(act: Act) -> None:
    (attempt,) = await act.delegate(treasurer, metadata={"tenant": act.dice.choice("ab")})
    if act.dice.random() < 0.2:
        await cancel_soon(act, attempt, attempt.id)


def budget_passed(observations: Observations) -> Iterator[str | None]:
    for holder, uses in grouped(observations.of(Used), lambda use: use.holder).items():
        used = sum(use.tokens for use in uses)
        yield f"the tree of {holder} used {used} tokens of {_BUDGET}" if used > _BUDGET else None


ACTS: Acts = {crowd: 0.2, rush: 0.18, spend: 0.14}
CHECKS = (budget_passed,)
