"""Reading the store without consuming anything. The API, the command line and other tools share it."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any, NamedTuple, get_args

from depute.records.attempts import AttemptRecord, ExecutionStatus
from depute.records.cursors import read_cursor, write_cursor
from depute.records.errors import InvalidInput, NotFound, suggest
from depute.records.fleet import CatalogueEntry, Fleet
from depute.records.names import check_id
from depute.records.values import ANY
from depute.records.watching import AgentProcess, Question, RailRow
from depute.store.views import to_fleet, to_question, to_record
from depute.tasks.runtime import Runtime

STATUSES = (*get_args(ExecutionStatus), "open", "undelivered")


class Page(NamedTuple):
    records: list[AttemptRecord]
    next: str | None
    now: datetime


class Inspector:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def record(self, attempt_id: str) -> AttemptRecord:
        view = await self._runtime.store.read_record(attempt_id=self._runtime.check_id("an attempt id", attempt_id))
        return to_record(view, self._runtime.settings.namespace)

    async def input(self, attempt_id: str) -> Any:
        """None once it has expired."""
        text = (await self._runtime.store.read_content(attempt_id=attempt_id, field="input")).get("attachment")
        return ANY.decode("the input", text or "null")

    async def traceback(self, attempt_id: str) -> str | None:
        """Of the latest failure. It is for operators, never for a model."""
        return (await self._runtime.store.read_content(attempt_id=attempt_id, field="traceback")).get("attachment")

    async def page(
        self,
        *,
        session_id: str | None = None,
        name: str | None = None,
        status: str | None = None,
        cursor: str | None = None,
        limit: int = 100,
        full: bool = False,
    ) -> Page:
        """Newest first, and without content unless `full`. A page may be short while `next` is set."""
        if status is not None and status not in STATUSES:
            raise InvalidInput(f"there is no status {status!r:.80}; {suggest(status, STATUSES)}")
        if not 1 <= limit <= 1000:
            raise InvalidInput(f"a page holds 1 to 1,000 records, not {limit}")
        for what, text in (("a session id", session_id), ("a name", name)):
            if text is not None:
                check_id(what, text, self._runtime.settings.max_id_bytes)
        namespace = self._runtime.settings.namespace
        scope = ("attempts", namespace, session_id or "", name or "", status or "")
        before = None if cursor is None else read_cursor(scope, cursor)[0]
        found = await self._runtime.store.list_records(
            session_id=session_id, name=name, status=status, before=before, limit=limit, full=full
        )
        return Page(
            [to_record(view, namespace) for view in found["records"]],
            write_cursor(scope, found["before"]) if "before" in found else None,
            datetime.fromtimestamp(found["now"] / 1000, UTC),
        )

    async def pages(self, **filters: Any) -> AsyncIterator[Page]:
        page = await self.page(**filters)
        yield page
        while page.next:
            yield (page := await self.page(**filters, cursor=page.next))

    async def outstanding(self, session_id: str) -> list[tuple[AttemptRecord, datetime]]:
        """A session's live and undelivered work, oldest first. One that ends meanwhile is seen as ended."""
        found: dict[str, tuple[AttemptRecord, datetime]] = {}
        for status in ("open", "undelivered"):
            async for page in self.pages(session_id=session_id, status=status):
                found |= {record.attempt_id: (record, page.now) for record in page.records if record.kind != "turn"}
        return sorted(found.values(), key=lambda pair: pair[0].accepted_at, reverse=True)[::-1]

    async def rail(self, session_id: str) -> list[RailRow]:
        rows = [RailRow.of(record, now) for record, now in await self.outstanding(session_id)]
        return sorted(rows, key=lambda row: (row.started_at, row.attempt_id))

    async def processes(self, session_id: str) -> list[AgentProcess]:
        latest: dict[str, AgentProcess] = {}
        async for page in self.pages(session_id=session_id, full=True):
            for record in page.records:
                if record.kind != "turn" and record.agent_id not in latest:
                    latest[record.agent_id] = AgentProcess.of(record)
        return list(reversed(latest.values()))

    async def questions(self, session_id: str | None = None) -> list[Question]:
        """The open ones, oldest first."""
        questions: list[Question] = []
        after = None
        while True:
            found = await self._runtime.store.read_questions(session_id=session_id, after=after)
            questions += map(to_question, found["questions"])
            if (after := found.get("after")) is None:
                return questions

    async def question(self, question_id: str, session_id: str | None = None) -> Question:
        found = await self._runtime.store.read_questions(
            question_id=self._runtime.check_id("a question id", question_id)
        )
        for question in map(to_question, found["questions"]):
            if session_id in (None, question.session_id):
                return question
        raise NotFound(f"there is no question {question_id!r}" + (" in this session" if session_id else ""))

    async def fleet(self) -> Fleet:
        return to_fleet(await self._runtime.store.read_fleet())

    async def catalogue(self) -> list[CatalogueEntry]:
        return sorted((await self._runtime.link.catalogue.read()).values(), key=lambda entry: entry.name)
