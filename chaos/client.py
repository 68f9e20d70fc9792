"""A client process: starts the mixed load at a steady pace until SIGTERM, and then lets its calls finish."""

import asyncio
import itertools
import os
import random
import signal
import sys
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from chaos import agents
from chaos.agents import Answer, Job, Survey, app, note_accepted
from chaos.evidence import Planned, begin_turn, finish_turn, note_results
from chaos.observations import Accepted, Consumed, Deleting, Ended, Expected, Surprise, Up, Waiting, note
from chaos.settings import CROWDED
from depute import Attempt, Conflict, NotFound, Session, StoreUnavailable, Subagent, WorkflowRun
from depute.records.errors import StoreFull

_SESSIONS, _SESSION_SECONDS = 4, 5
_MAX_UNDER_WAY = 100
# Well within the life of a record, after which a key may start new work.
_REPEAT_SECONDS = 4


class Act:
    """One thing that a client does. All clients use the same few sessions, which are replaced every few seconds."""

    def __init__(self, request: str, seed: int) -> None:
        self.request, self.dice = request, random.Random(f"{seed} {request}")
        self.session = self._shared(self.dice.randrange(_SESSIONS))

    @staticmethod
    def _shared(place: int) -> Session:
        return app.session(f"chat-{int(time.monotonic() / _SESSION_SECONDS)}-{place}")

    async def _delegate(
        self, subagent: Subagent[Job, Answer], count: int = 1, depth: int = 0, **options: Any
    ) -> list[Attempt[Answer]]:
        """Repeats the call under its key after an error, and now and then for no reason."""
        now, session = time.monotonic(), self.session
        jobs = [Job(request=f"{self.request}.{n}", owed_to=session.id, depth=depth, asked_at=now) for n in range(count)]
        while True:
            try:
                attempts = await session.delegate_many(subagent, jobs, key=self.request, **options)
            except StoreUnavailable:
                if time.monotonic() > now + _REPEAT_SECONDS:
                    raise
                await asyncio.sleep(0.3)
            else:
                note_accepted(session.id, attempts, jobs)
                if time.monotonic() > now + _REPEAT_SECONDS or self.dice.random() > 0.1:
                    return attempts

    async def _wait_for(self, attempt: str) -> str | None:
        """Returns its error, if any."""
        note(Waiting(self.request, self.session.id, attempt))
        (result,) = results = await self.session.wait([attempt])
        note_results(results)
        return result.error

    async def _start(self, fails_once: bool) -> tuple[WorkflowRun[Survey], str, Survey]:
        width, rounds = self.dice.randint(1, 4), self.dice.randint(1, 3)
        state = Survey(request=self.request, width=width, rounds=rounds, fails_once=fails_once)
        run = await self.session.start(agents.survey, state)
        attempt = (await run.status()).attempt_id
        assert attempt
        note(Accepted(attempt, self.session.id, self.request, self.session.id), Expected(attempt, state.final()))
        return run, attempt, state

    async def burst(self) -> None:
        notify = self.dice.choice(["wake", "wake", "wake", "inbox"])
        await self._delegate(agents.leaf, 40, priority=self.dice.randint(0, 2), notify=notify)

    async def call(self) -> None:
        """With no key, only the id that the caller made makes a repeat of the script harmless."""
        job = Job(request=self.request, owed_to=self.session.id)
        attempt = await self.session.delegate(self.dice.choice([agents.leaf, agents.blocking]), job)
        note_accepted(self.session.id, [attempt], [job])
        await self._wait_for(attempt.id)

    async def wait_for_any(self) -> None:
        """In one session only, since a bare wait that dies excuses whatever its session loses."""
        session = self._shared(0)
        note(Waiting(self.request, session.id))
        results = await session.wait(until="any", timeout=1)
        note_results(results)
        note(Consumed(self.request, [result.attempt_id for result in results]))

    async def tree(self) -> None:
        await self._delegate(agents.tree, depth=self.dice.choice([1, 1, 2]))

    async def turn(self) -> None:
        with suppress(Planned, Conflict, TimeoutError):
            async with self.session.turn(timeout=3, interrupt=self.dice.random() < 0.2) as turn:
                since = begin_turn(turn)
                try:
                    work = await agents.work_in_turn(turn, self.dice, 0.5)
                except StoreFull as error:  # a caller's turn raises where one on the fleet has to wait
                    raise Planned from error
                await finish_turn(turn, since, work)
                if self.dice.random() < 0.15:
                    raise Planned
            note(Ended(turn.attempt_id, "completed"))

    async def workflow(self) -> None:
        run, attempt, state = await self._start(fails_once=self.dice.random() < 0.3)
        if state.fails_once and "Planned" in (await self._wait_for(attempt) or ""):
            with suppress(NotFound):  # an outage can outlast the run's retention
                resumed, session = (await run.resume()).id, self.session.id
                note(Accepted(resumed, session, f"{self.request} resumed", session), Expected(resumed, state.final()))

    async def command(self) -> None:
        await self._delegate(agents.commander)

    async def scribe(self) -> None:
        await self._delegate(agents.scribe)

    async def crowd(self) -> None:
        await self._delegate(agents.limited, 4)

    async def rush(self) -> None:
        await self._delegate(agents.paced, 5)

    async def retry(self) -> None:
        await self._delegate(agents.flaky, delay=self.dice.choice([None, 0.3]))

    async def time_out(self) -> None:
        await self._delegate(self.dice.choice([agents.tree, agents.commander]), depth=2, timeout=0.4)

    async def answer(self) -> None:
        await self._delegate(agents.asker)
        await asyncio.sleep(self.dice.uniform(0.2, 1.5))
        for question in await self.session.questions():
            with suppress(Conflict, NotFound):  # it has just run out of time
                await self.session.answer(question.id, True)

    async def cancel(self) -> None:
        target: Attempt[Answer] | WorkflowRun[Survey]
        if subagent := self.dice.choice([agents.tree, agents.commander, agents.limited, None]):
            (target,) = await self._delegate(subagent, depth=2)
        else:
            target, _, _ = await self._start(fails_once=False)
        await asyncio.sleep(self.dice.uniform(0, 0.6))
        with suppress(NotFound):
            await target.cancel("no longer wanted")

    async def cancel_session(self) -> None:
        await self.session.cancel("stop everything")

    async def delete_session(self) -> None:
        self.session = app.session(f"deleted-{self.request}")
        note(Deleting(self.session.id))
        await self._delegate(self.dice.choice([agents.tree, agents.commander]), depth=2)
        await asyncio.sleep(self.dice.uniform(0, 0.6))
        await self.session.delete()


# Acts a second, which come to about 75 attempts.
MIX: dict[Callable[[Act], Awaitable[None]], float] = {
    Act.burst: 1.6,
    Act.call: 0.8,
    Act.wait_for_any: 0.4,
    Act.tree: 0.7,
    Act.turn: 0.8,
    Act.workflow: 0.7,
    Act.command: 0.3,
    Act.scribe: 0.9,
    Act.crowd: 0.3,
    Act.rush: 0.25,
    Act.retry: 0.25,
    Act.time_out: 0.15,
    Act.answer: 0.15,
    Act.cancel: 0.4,
    Act.cancel_session: 0.05,
    Act.delete_session: 0.1,
}


async def _perform(what: Callable[[Act], Awaitable[None]], act: Act) -> None:
    try:
        await what(act)
    except StoreUnavailable:
        pass
    except Exception:
        note(Surprise(f"{what.__name__} {act.request}", traceback.format_exc()))


def _awaited(coroutine: Any) -> Iterator[str]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield f"{frame.f_code.co_qualname}:{frame.f_lineno}"
        coroutine = coroutine.cr_await


async def main(seed: int, share: float, patience: float) -> None:
    name, stopping = os.environ["CHAOS_PROCESS"], asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    dice, under_way = random.Random(f"{seed} {name}"), set[asyncio.Task[None]]()
    crowded = Path(os.environ["CHAOS_FOLDER"], CROWDED)
    note(Up(name))
    due_at = time.monotonic()
    for number in itertools.count():
        due_at += 1 / (share * sum(MIX.values()))
        await asyncio.sleep(due_at - time.monotonic())
        if stopping.is_set():
            break
        if len(under_way) < _MAX_UNDER_WAY and not crowded.exists():
            (what,) = dice.choices(list(MIX), list(MIX.values()))
            task = asyncio.create_task(_perform(what, Act(f"{name}-{number}", seed)))
            under_way.add(task)
            task.add_done_callback(under_way.discard)
    if under_way:
        await asyncio.wait(under_way, timeout=patience)
    for task in under_way:
        note(Surprise(name, f"a call hangs in {' > '.join(_awaited(task.get_coro()))}"))


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), *map(float, sys.argv[2:])))
