"""What users' code does to leave evidence: in the observations, in its results and in transcripts."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from chaos.observations import Began, Ended, Entry, Held, Stepped, Stepping, Wrote, note
from depute import Context, Result, Turn


class Planned(Exception):
    """A failure that is part of the load."""


def note_results(results: Iterable[Result]) -> None:
    note(*(Ended(one.attempt_id, one.status, one.digest, _plain(one.output)) for one in results))


def _plain(output: Any) -> Any:
    return output.model_dump() if isinstance(output, BaseModel) else output


async def traced_step(ctx: Context, step: str, seconds: float = 0) -> None:
    """`step` is unique in the whole run."""

    async def work() -> tuple[str, int]:
        note(Stepping(step, ctx.attempt_id, ctx.session_id, ctx.generation, time.monotonic()))
        await asyncio.sleep(seconds)
        return ctx.attempt_id, ctx.generation

    note(Stepped(step, *await ctx.step(step, work)))


async def confirm(ctx: Context, name: str) -> float:
    """Returns a time at which the caller was still the owner. No replay can answer a step of this name."""
    sent_at = await ctx.step(f"{name} {ctx.generation}", _now)
    note(Wrote(ctx.attempt_id, ctx.generation, sent_at))
    return sent_at


async def _now() -> float:
    return time.monotonic()


def begin_turn(turn: Turn) -> float:
    since = time.monotonic()
    note(Began(turn.attempt_id, turn.session_id, turn.generation, since))
    return since


async def finish_turn(turn: Turn, since: float, waited_for: Iterable[Result] = ()) -> None:
    """Appends what the turn consumed, so that the transcript tells which turns committed and with what."""
    results = [*turn.results, *waited_for]
    note_results(results)
    entry = Entry(
        turn=turn.attempt_id,
        generation=turn.generation,
        after=len(await turn.transcript()),
        results=[result.attempt_id for result in results],
    )
    note(Held("turn", turn.session_id, 1, turn.attempt_id, since, await confirm(turn, "held")))
    await turn.append(dict[str, Any](entry))
