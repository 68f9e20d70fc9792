"""The tools, independent of any agent library."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from pydantic_core import from_json, to_json

from depute.records.errors import DeputeError, InvalidInput, NotFound, suggest
from depute.records.fleet import CatalogueEntry
from depute.records.prompt import build_prompt
from depute.records.results import StoredResult
from depute.records.traits import DELEGATE
from depute.records.values import fingerprint
from depute.tasks.definitions import Definition
from depute.tasks.handles import Attempt
from depute.tasks.run_parent import RunParent
from depute.tasks.tools.arguments import Arguments, Cancel, Delegate, Info, Spec, Steer, Wait, menu
from depute.tasks.tools.reach import Reach, RunReach, SessionReach
from depute.tasks.tools.replies import Reply, framed, page, refusal, rows, status_line
from depute.tasks.waits import collect, text_of

if TYPE_CHECKING:
    from depute.tasks.delegator import Delegator

Subagents = Iterable[Definition | str] | None
_DELEGABLE = ("subagent", "command")


class Toolset:
    """Lets a model start, follow and stop background work: its own session's, or in an attempt its own children."""

    def __init__(self, delegator: Delegator, subagents: Subagents = None) -> None:
        if isinstance(subagents, str | Definition):
            raise InvalidInput("subagents is a list of definitions or names, or None for all of them")
        parent, inbox = delegator._parent, getattr(delegator, "_inbox", None)
        self._delegator, self._parent, self._runtime = delegator, parent, parent.runtime
        self._allowed = None if subagents is None else {_name_of(one): one for one in subagents}
        self._reach: Reach = (
            RunReach(parent, inbox.excluded if inbox else ()) if isinstance(parent, RunParent) else SessionReach(parent)
        )
        self._handlers: dict[type[Arguments], Callable[[Any, str], Awaitable[str]]] = {
            Delegate: self._delegate,
            Wait: self._wait,
            Steer: self._steer,
            Cancel: self._cancel,
            Info: self._info,
        }

    def schemas(self, format: Literal["openai", "anthropic"] = "openai") -> list[dict[str, Any]]:
        """The `tools` of a Chat Completions or Messages request. An attempt that may not delegate has none."""
        if format == "openai":
            return [{"type": "function", "function": spec._asdict()} for spec in self._specs()]
        if format == "anthropic":
            return [{"name": name, "description": text, "input_schema": schema} for name, text, schema in self._specs()]
        raise InvalidInput(f"the format is 'openai' or 'anthropic', not {format!r:.80}")

    async def call(self, name: str, arguments: Mapping[str, Any] | str | None, call_id: str) -> Reply:
        """Runs a model's tool call. A repeat starts nothing twice, and a model's mistake is a reply, not an error."""
        try:
            self._parent.traits.require(DELEGATE)
            tools = {kind.tool: kind for kind in self._handlers}
            if not isinstance(name, str) or name not in tools:
                raise NotFound(f"there is no tool {name!r:.80}; {suggest(str(name)[:80], tools)}")
            given = tools[name].parse(dict(arguments) if isinstance(arguments, Mapping) else arguments)
            # Some servers number the calls of each response from 0, so an id alone may stand for other work.
            key = f"call:{_digest(call_id, given)}"
        except DeputeError as error:
            return refusal(error)
        return await self._reply(key, partial(self._handlers[type(given)], given, key))

    async def results(self, *, wait: bool = False) -> Reply:
        """Takes the unread results, as text for a model that is empty if there are none.

        With `wait`, it first lets all unread work end. Results that do not fit come with the next call.
        """

        async def take() -> str:
            return _delivery(await self._reach.take(None, "all", None if wait else 0))

        return await self._reply(None, take, catch=())

    async def _reply(
        self, key: str | None, work: Callable[[], Awaitable[str]], catch: tuple[type[Exception], ...] = (DeputeError,)
    ) -> Reply:
        async def answer() -> list[Any]:
            try:
                text = await work()
            except catch as error:
                text = refusal(error)
            reply = text if isinstance(text, Reply) else Reply(text)
            return [str(reply), reply.is_error, reply.attempt_ids]

        return Reply(*await self._reach.once(key, answer))

    def _specs(self, published: Mapping[str, CatalogueEntry] | None = None) -> list[Spec]:
        if not self._parent.traits.allows(DELEGATE) or self._allowed == {}:
            return []
        offered = self._offered(published or {}).values()
        choices: dict[type[Arguments], list[CatalogueEntry]] = {
            Delegate: [entry for entry in offered if entry.kind in _DELEGABLE]
        }
        return [kind.spec(choices.get(kind, ())) for kind in self._handlers]

    def _offered(self, published: Mapping[str, CatalogueEntry]) -> dict[str, CatalogueEntry]:
        given = {name: one for name, one in (self._allowed or {}).items() if isinstance(one, Definition)}
        known: dict[str, CatalogueEntry | Definition] = {**published, **self._runtime._named, **given}
        return {
            name: one._entry() if isinstance(one, Definition) else one
            for name, one in sorted(known.items())
            if one.kind != "turn" and (self._allowed is None or name in self._allowed)
        }

    async def _published(self) -> dict[str, CatalogueEntry]:
        return await self._reach.look(self._runtime.link.catalogue.read)

    async def _definition(self, name: str, what: str, kinds: Sequence[str]) -> Definition:
        if self._allowed is None or name in self._allowed:
            with suppress(NotFound):
                found = await self._reach.look(partial(self._runtime.resolve, (self._allowed or {}).get(name, name)))
                if found.kind in kinds:
                    return found
        known = [entry.name for entry in self._offered(await self._published()).values() if entry.kind in kinds]
        raise NotFound(f"there is no {what} {name!r:.80}; {suggest(name, known)}")

    def _input(self, definition: Definition, value: object) -> object:
        """Models often send an object as a string of JSON, and `{}` for nothing."""
        try:
            definition._encode(value, self._runtime.settings)
        except InvalidInput as error:
            with suppress(ValueError, TypeError):
                meant = None if value in ("", {}) else from_json(value)  # type: ignore[arg-type]
                definition._encode(meant, self._runtime.settings)
                return meant
            raise InvalidInput(f"{error}. It takes {to_json(definition._entry().input_schema).decode()}") from None
        return value

    async def _own(self, attempt_id: str) -> Attempt[Any]:
        await self._reach.look(partial(self._reach.record, attempt_id))
        return Attempt(self._parent, attempt_id)

    async def _delegate(self, given: Delegate, key: str) -> str:
        definition = await self._definition(given.subagent, "subagent", _DELEGABLE)
        options = {"key": key}
        if given.continues:
            options["agent_id"] = (await self._reach.look(partial(self._reach.record, given.continues))).agent_id
        inputs = [self._input(definition, given.input)]
        return (await self._delegator._delegate(definition, inputs, options, many=False))[0].receipt

    async def _wait(self, given: Wait, key: str) -> str:
        ids = [(await self._own(one)).id for one in dict.fromkeys(given.attempt_ids)] if given.attempt_ids else None
        reply = _delivery(await self._reach.take(ids, given.until, given.timeout))
        left = [one for one in ids or await self._reach.unread() if one not in reply.attempt_ids]
        if not left:
            return reply or "There is nothing to wait for: you have had every result."
        note = f"{len(left)} still to come, each by itself: {', '.join(left[:10])}{'…' * (len(left) > 10)}"
        return Reply(f"{reply or 'Nothing has finished yet.'}\n{note}", attempt_ids=reply.attempt_ids)

    async def _steer(self, given: Steer, key: str) -> str:
        await (await self._own(given.attempt_id)).steer(given.message, key=key)
        return f"The message is queued for attempt {given.attempt_id}. Its result will say if it was never read."

    async def _cancel(self, given: Cancel, key: str) -> str:
        record = await self._reach.look(partial(self._reach.record, given.attempt_id))
        if record.is_terminal:
            return f"It had already ended. {status_line(record)}"
        await Attempt(self._parent, record.attempt_id).cancel(given.reason)
        return f"Attempt {record.attempt_id} is being cancelled. Its ending will come by itself."

    async def _info(self, given: Info, key: str) -> str:
        if given.attempt_id:
            return await self._reach.look(partial(self._attempt_info, given.attempt_id, given.offset))
        if given.name:
            entry = (await self._definition(given.name, "subagent", (*_DELEGABLE, "workflow")))._entry()
            return page(entry.model_dump_json(include={"name", "kind", "description", "input_schema"}), given.offset)
        offered = self._offered(await self._published()).values()
        subagents = menu([entry for entry in offered if entry.kind in _DELEGABLE]) or "none"
        work = rows([status_line(record) for record in await self._reach.look(self._reach.outstanding)])
        return f"Subagents:\n{subagents}\nYour work that is running or unread:\n{work}"

    async def _attempt_info(self, attempt_id: str, offset: int) -> str:
        record, store = await self._reach.record(attempt_id), self._runtime.store
        status = status_line(record)
        if not record.is_terminal:
            return f"{status}\nIts result will come by itself, so do not poll for it."
        [stored] = await collect(store, [attempt_id], 0)
        if stored.status != "completed":
            return f"{status}\n{framed(stored.cancellation_reason or stored.error or 'The error has expired.')}"
        text = await text_of(store, stored) or ""
        if offset > len(text):
            raise InvalidInput(f"the offset is past the end of the result, which has {len(text)} characters")
        return f"{status}\n{page(text, offset)}"


def _name_of(subagent: Definition | str) -> str:
    if not isinstance(subagent, Definition | str):
        raise InvalidInput(f"{subagent!r:.80} is no definition; decorate it with @app.subagent(), or pass a name")
    return subagent if isinstance(subagent, str) else subagent.name


def _digest(call_id: str, given: Arguments) -> str:
    try:
        return fingerprint([call_id, given.tool, dict(given)])
    except (ValueError, RecursionError):
        raise InvalidInput(f"the arguments of {given.tool} nest too deeply or are not valid Unicode") from None


def _delivery(results: Sequence[StoredResult]) -> Reply:
    return Reply(build_prompt(results), attempt_ids=[result.attempt_id for result in results])
