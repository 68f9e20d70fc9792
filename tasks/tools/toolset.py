"""The tools, independent of any agent library."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from depute.records.attempts import AttemptRecord
from depute.records.errors import DeputeError, InvalidInput, NotFound, StoreUnavailable, suggest
from depute.records.fingerprints import fingerprint
from depute.records.fleet import CatalogueEntry
from depute.records.prompt import build_prompt, receipt
from depute.records.results import StoredResult
from depute.records.traits import DELEGATE
from depute.tasks.delivery.inbox import as_stored, read_results
from depute.tasks.delivery.results import text_of
from depute.tasks.tools.access import Access
from depute.tasks.tools.arguments import (
    Arguments,
    Cancel,
    Delegate,
    ExecutionAction,
    Info,
    Retry,
    ScheduleAction,
    Spec,
    Steer,
    Wait,
    WorkflowAction,
    menu,
)
from depute.tasks.tools.execution import read_executions, refuse_approval
from depute.tasks.tools.offer import DELEGABLE, WORKFLOWS, Offer, Subagents
from depute.tasks.tools.replies import Reply, framed, page, refusal, rows, status_line
from depute.tasks.tools.schedule import act_on_schedule
from depute.tasks.tools.workflow import act_on_workflow


class Tools:
    """Runs a model's tool calls. `Toolset` is its public wrapper."""

    def __init__(self, access: Access, subagents: Subagents, retry: bool = False, schedules: bool = False) -> None:
        self._access, self.parent, self._runtime = access, access.parent, access.runtime
        self.offer = Offer(self._access, subagents)
        self._handlers: dict[type[Arguments], Callable[[Any, str], Awaitable[str]]] = {
            Delegate: self._delegate,
            Wait: self._wait,
            Steer: self._steer,
            Cancel: self._cancel,
            Info: self._info,
            WorkflowAction: partial(act_on_workflow, self._access, self.offer),
            ExecutionAction: self._execution,
        }
        if retry:
            self._handlers[Retry] = self._retry
        if schedules:
            if not access.speaks_for_session:
                raise InvalidInput("schedules belong to a session, so only a session or a turn has the tool for them")
            self._handlers[ScheduleAction] = partial(act_on_schedule, access, self.offer)

    async def call(self, name: str, arguments: Mapping[str, Any] | str | None, call_id: str) -> Reply:
        try:
            self.parent.traits.require(DELEGATE)
            tools = {kind.tool: kind for kind in self._handlers}
            if not isinstance(name, str) or name not in tools:
                raise NotFound(f"there is no tool {name!r:.80}; {suggest(str(name)[:80], tools)}")
            given = tools[name].parse(dict(arguments) if isinstance(arguments, Mapping) else arguments)
            # Some servers number the calls of each response from 0, so an id alone may stand for other work.
            key = f"call:{_digest(call_id, given)}"
        except DeputeError as error:
            return refusal(error)
        return await self._reply(key, partial(self._handlers[type(given)], given, key))

    async def results(self, wait: bool, *, is_between_calls: bool = False) -> Reply:
        """Takes the unread results. With `is_between_calls` it journals nothing until some work has been started."""
        if is_between_calls and self._access.skip_take():
            return Reply("")

        async def take() -> str:
            return _delivery(await self._access.take(None, "all", None if wait else 0, as_stored))

        return await self._reply(None, take, catch=())

    async def taken_before(self) -> list[Reply]:
        """The results that an earlier owner's tool calls took.

        A model whose requests are not journaled makes new calls when it runs again, and would never see these.
        """
        return [_delivery(batch) for batch in await self._access.taken_before()]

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

        return Reply(*await self._access.once(key, answer))

    def specs(self, published: Mapping[str, CatalogueEntry] | None = None) -> list[Spec]:
        if not self.parent.traits.allows(DELEGATE) or self.offer.is_empty:
            return []
        kinds: dict[type[Arguments], Sequence[str]] = {Delegate: DELEGABLE, WorkflowAction: WORKFLOWS}
        return [tool.spec(self.offer.entries(kinds.get(tool, ()), published or {})) for tool in self._handlers]

    async def _record(self, attempt_id: str) -> AttemptRecord:
        return await self._access.read(partial(self._access.record, attempt_id))

    async def _delegate(self, given: Delegate, key: str) -> str:
        declaration = await self.offer.find(given.subagent, DELEGABLE)
        options = {"key": key}
        if given.continues:
            options["agent_id"] = (await self._record(given.continues)).agent_id
        input = self.offer.input_for(declaration, given.input)
        request = await self.parent.request(declaration, [input], options, many=False)
        [attempt_id] = await self.parent.accept(request)
        return receipt(declaration.name, attempt_id, request.options.notify)

    async def _wait(self, given: Wait, key: str) -> str:
        ids = [(await self._record(one)).attempt_id for one in dict.fromkeys(given.attempt_ids or ())] or None
        return await self._access.take(ids, given.until, given.timeout, partial(self._reply_to_wait, ids))

    async def _reply_to_wait(self, ids: Sequence[str] | None, results: Sequence[StoredResult]) -> str:
        reply = _delivery(results)
        try:
            left = [one for one in ids or await self._access.unread() if one not in reply.attempt_ids]
        except StoreUnavailable:
            if not results:
                raise
            return reply
        if not left:
            return reply or "There is nothing to wait for: you have had every result."
        note = f"{len(left)} still to come, each by itself: {', '.join(left[:10])}{'…' * (len(left) > 10)}"
        return Reply(f"{reply or 'Nothing has finished yet.'}\n{note}", attempt_ids=reply.attempt_ids)

    async def _steer(self, given: Steer, key: str) -> str:
        record = await self._record(given.attempt_id)
        if record.kind == "command" and not record.is_terminal:
            await self._access.read(partial(refuse_approval, self._access, record.attempt_id, given.message))
        await self.parent.steer(record.attempt_id, given.message, key)
        return f"The message is queued for attempt {given.attempt_id}. Its result will say if it was never read."

    async def _cancel(self, given: Cancel, key: str) -> str:
        record = await self._record(given.attempt_id)
        if record.is_terminal:
            return f"It had already ended. {status_line(record)}"
        await self.parent.cancel(record.attempt_id, given.reason)
        return f"Attempt {record.attempt_id} is being cancelled. Its ending will come by itself."

    async def _retry(self, given: Retry, key: str) -> str:
        record = await self._record(given.attempt_id)
        await self.offer.find(record.subagent_name, DELEGABLE + WORKFLOWS)
        return receipt(record.subagent_name, await self._access.retry(record.attempt_id, key), record.notify)

    async def _info(self, given: Info, key: str) -> str:
        if given.attempt_id:
            return await self._access.read(partial(self._attempt_info, given.attempt_id, given.offset))
        if given.name:
            entry = (await self.offer.find(given.name, DELEGABLE + WORKFLOWS)).entry()
            return page(entry.model_dump_json(include={"name", "kind", "description", "input_schema"}), given.offset)
        published = await self.offer.published()
        subagents, workflows = (
            menu(self.offer.entries(kinds, published), room=5 * 1024) or "none" for kinds in (DELEGABLE, WORKFLOWS)
        )
        work = rows([status_line(record) for record in await self._access.read(self._access.outstanding)])
        return f"Subagents:\n{subagents}\nWorkflows:\n{workflows}\nYour work that is running or unread:\n{work}"

    async def _execution(self, given: ExecutionAction, key: str) -> str:
        return await self._access.read(partial(read_executions, self._access, given))

    async def _attempt_info(self, attempt_id: str, offset: int) -> str:
        record, store = await self._access.record(attempt_id), self._runtime.store
        status = status_line(record)
        if not record.is_terminal:
            return f"{status}\nIts result will come by itself, so do not poll for it."
        [stored] = await read_results(store, [record.attempt_id], 0)
        if stored.status != "completed":
            return f"{status}\n{framed(stored.cancellation_reason or stored.error or 'The error has expired.')}"
        text = await text_of(store, stored) or ""
        if offset > len(text):
            raise InvalidInput(f"the offset is past the end of the result, which has {len(text)} characters")
        return f"{status}\n{page(text, offset)}"


def _digest(call_id: str, given: Arguments) -> str:
    try:
        return fingerprint([call_id, given.tool, dict(given)])
    except (ValueError, RecursionError):
        raise InvalidInput(f"the arguments of {given.tool} nest too deeply or are not valid Unicode") from None


def _delivery(results: Sequence[StoredResult]) -> Reply:
    return Reply(build_prompt(results), attempt_ids=[result.attempt_id for result in results])
