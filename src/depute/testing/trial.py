"""One call of `depute.testing.run`: a subagent with stubs, run and then replayed."""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypedDict, TypeVar

from depute.records.errors import AttemptFailed, RetryAfter
from depute.records.names import check_seconds
from depute.records.options import Policy
from depute.records.outcomes import Outcome, describe
from depute.tasks.client.attempt import Attempt
from depute.tasks.client.context import Context
from depute.tasks.client.session import Session
from depute.tasks.core.definitions import Definition, Subagent, annotation_of
from depute.tasks.core.runtime import Runtime
from depute.tasks.core.threads import call
from depute.tasks.engine.activity import Activity
from depute.tasks.engine.owner import Run
from depute.tasks.engine.runner import BODIES, Body, run_subagent
from depute.tasks.journal.journal import Scope

Out = TypeVar("Out")


class Stubs(TypedDict, total=False):
    steps: Mapping[str, object]
    children: Mapping[Any, object]
    answers: Mapping[str, object]


async def _play(stub: object, *args: object) -> Any:
    if isinstance(stub, BaseException) or (isinstance(stub, type) and issubclass(stub, BaseException)):
        raise stub
    return await call(partial(stub, *args)) if callable(stub) else stub


class _StubbedContext(Context):
    def __init__(self, run: Run, trial: "Trial") -> None:
        super().__init__(run)
        self._trial = trial

    async def step(self, name: str, fn: Any, *args: Any, returns: Any = None, **options: Any) -> Any:  # type: ignore[override]
        if self._trial.uses("steps", name) and callable(fn):
            returns = annotation_of(fn, "return") if returns is None else returns
            fn = partial(_play, self._trial.stubs["steps"][name])
        return await super().step(name, fn, *args, returns=returns, **options)

    async def sleep(self, seconds: float, *, key: str | None = None) -> None:
        check_seconds("a sleep", seconds)
        self._run.identify("sleep", seconds, key)
        await asyncio.sleep(0)

    async def ask(self, text: str, answer_type: Any = bool, *, timeout: float | None = None, **options: Any) -> Any:
        if self._trial.uses("answers", text) and self._trial.stubs["answers"][text] is TimeoutError:
            if timeout is None:
                raise self._trial.fail(f"the question {text!r} has no timeout, so it cannot time out")
            timeout = 0
        return await super().ask(text, answer_type, timeout=timeout, **options)

    async def _delegate(self, target: Any, inputs: Any, options: Mapping[str, Any], many: bool) -> list[Attempt[Any]]:
        check_seconds("delay", options.get("delay"))
        return await super()._delegate(target, inputs, {**options, "delay": None}, many)


def _spell(name: str) -> str:
    """A name that a root scope counts, as its author wrote it."""
    if name.startswith("/#"):
        return f"a call of {name[2:].partition(':')[0].partition('=')[0]}()"
    return f"the step {name[1:]!r}"


class _ReplayScope(Scope):
    """Stops a replay before it does anything that the first run did not."""

    def __init__(self, first: Scope, diverged: Callable[[str], Exception]) -> None:
        super().__init__(first.path, first._limit)
        self._first, self._diverged = first._counts, diverged

    def _count(self, name: str, repeats: bool) -> int:
        if self._counts.get(name, 0) >= self._first.get(name, 0):
            raise self._diverged(f"it came to {_spell(name)}, which the first run did not, or with other arguments")
        return super()._count(name, repeats)

    def missed(self) -> list[str]:
        return [_spell(name) for name, count in self._first.items() if self._counts.get(name, 0) < count]


def _told(ending: Outcome | Exception) -> str:
    if isinstance(ending, Exception):
        return f"raised {describe(ending)}"
    return f"failed with {ending.error}" if ending.error else f"returned {ending.content!r}"


class Trial:
    def __init__(self, stubs: Stubs) -> None:
        if unknown := set(stubs) - Stubs.__optional_keys__:
            raise TypeError(f"run takes steps, children and answers, not {', '.join(sorted(unknown))}")
        children = {getattr(child, "name", child): stub for child, stub in stubs.get("children", {}).items()}
        self.stubs = {"steps": stubs.get("steps", {}), "children": children, "answers": stubs.get("answers", {})}
        self._unused = {(kind, name) for kind, named in self.stubs.items() for name in named}
        self._problem: asyncio.Future[AssertionError] = asyncio.get_running_loop().create_future()
        self._errors: dict[str, Exception] = {}
        self._root: str | None = None

    def uses(self, kind: str, name: str) -> bool:
        self._unused.discard((kind, name))
        return name in self.stubs[kind]

    def fail(self, message: str) -> AssertionError:
        """Fails the test, even if the subagent catches the error."""
        if not self._problem.done():
            self._problem.set_result(AssertionError(message))
        return AssertionError(message)

    def runtime_like(self, original: Runtime) -> Runtime:
        """With no continuation, and with the stubbed children that the app does not declare."""
        runtime = Runtime(original.settings, original._connect)

        @asynccontextmanager
        async def redirected() -> AsyncIterator[None]:
            """Code that reaches for its app, as a lifespan may, must not find the real store."""
            with original.linked_to(runtime.link):
                yield

        runtime.lifespans = [redirected, *original.lifespans]
        for definition in original.definitions.values():
            if definition.kind != "turn":
                runtime.declare(copy.copy(definition))
        for name in self.stubs["children"].keys() - runtime._named.keys():
            runtime.declare(Subagent(name, Policy(), lambda ctx, input: None))
        return runtime

    async def body(self, original: Body, run: Run, definition: Definition) -> Outcome:
        self._root = self._root or run.attempt_id
        try:
            if not isinstance(definition, Subagent):
                return await original(run, definition)
            if run.attempt_id != self._root and self.uses("children", definition.name):
                return await run_subagent(run, self._stand_in(definition))
            return await (self._twice if original is BODIES["subagent"] else original)(run, definition)
        except RetryAfter:
            raise RetryAfter(0) from None
        except Exception as error:
            self._errors[run.attempt_id] = error
            raise

    def _stand_in(self, child: Subagent[Any, Any]) -> Subagent[Any, Any]:
        async def function(ctx: Context, *args: object) -> Any:
            return await _play(self.stubs["children"][child.name], *args)

        stand_in = copy.copy(child)
        stand_in._input, stand_in._output, stand_in.function = child._input, child._output, function
        return stand_in

    async def _once(self, run: Run, subagent: Subagent[Any, Any]) -> Outcome | Exception:
        try:
            return await run_subagent(run, subagent, partial(_StubbedContext, trial=self))
        except RetryAfter:
            raise
        except Exception as error:
            return error
        finally:
            if workbench := run.workbench:
                run.workbench = None
                await workbench.close()

    async def _twice(self, run: Run, subagent: Subagent[Any, Any]) -> Outcome:
        """Runs the function, and then replays it from the store's journal, as a new owner would."""

        def diverged(how: str) -> AssertionError:
            return self.fail(
                f"the replay of {subagent.name} diverged: {how}. "
                "Whatever can differ between runs, such as time, randomness and I/O, belongs in a step"
            )

        first = await self._once(run, subagent)
        replay = Run(run.runtime, run.lease, run.claim, None)
        replay.worktree = run.worktree
        replay.root = scope = _ReplayScope(run.root, diverged)
        replay.activity = Activity(run.lease, scope, None, can_unload=False)
        with run.activity.pinned():
            await replay.journal.load()
            second = await self._once(replay, subagent)
        if missed := scope.missed():
            raise diverged(f"it never came to {missed[0]}")
        if _told(first) != _told(second):
            raise diverged(f"the first run {_told(first):.200}, and the replay {_told(second):.200}")
        if isinstance(first, Exception):
            raise first
        return first

    async def _answer(self, session: Session) -> None:
        answers = self.stubs["answers"]
        async for event in session.events():
            for question in await session.questions() if event.type == "question" else ():
                if question.text not in answers:
                    raise self.fail(f"the question {question.text!r} has no answer; add it to answers=")
                if answers[question.text] is not TimeoutError:
                    await session.answer(question.id, await _play(answers[question.text], question))

    async def see_through(self, session: Session, attempt: Attempt[Out]) -> Out:
        result, answering = asyncio.create_task(attempt.result()), asyncio.create_task(self._answer(session))
        endings: list[asyncio.Future[Any]] = [result, answering, self._problem]
        try:
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        finally:
            result.cancel()
            answering.cancel()
            await asyncio.gather(result, answering, return_exceptions=True)
        if self._problem.done():
            raise self._problem.result()
        if result.cancelled():
            answering.result()
        unused = ", ".join(f"{kind}[{name!r}]" for kind, name in sorted(self._unused))
        try:
            output = result.result()
        except AttemptFailed as error:
            if unused:
                error.add_note(f"These stubs were never used: {unused}")
            raise error from self._errors.get(attempt.id)
        if unused:
            raise AssertionError(f"these stubs were never used: {unused}; check their spelling, or remove them")
        return output
