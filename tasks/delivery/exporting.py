"""Reads an attempt, and all that its replay would read, into one document. It writes nothing."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pydantic_core import from_json

from depute.records.errors import Conflict, LimitExceeded, ResultExpired
from depute.records.exports import FORMAT, MAX_CHARACTERS, VERSION, ExportedAttempt, ExportedRun
from depute.records.results import StoredResult
from depute.store.packing import size_of
from depute.store.reading import read_checkpoints, read_spans, read_stored_journal
from depute.store.store import pages
from depute.store.views import to_record
from depute.tasks.core.runtime import Runtime
from depute.tasks.delivery.continuations import CAUSES
from depute.tasks.delivery.results import text_of
from depute.tasks.delivery.transcripts import log_of, spans_seen
from depute.tasks.journal import entries
from depute.tasks.journal.entries import Entry, Read, Value
from depute.tasks.journal.stamps import MARK, RESTART

_RESULTS_A_PAGE, _CHECKPOINTS_A_PAGE, _JOURNAL_TRIES = 8, 8, 5


def _positions(journal: dict[str, str]) -> dict[str, int]:
    return {field: from_json(text).get("position", 0) for field, text in journal.items() if field.startswith(MARK)}


class Exporter:
    """Makes one document."""

    def __init__(self, runtime: Runtime, attempt_id: str) -> None:
        self._id, self._store = runtime.check_id("an attempt id", attempt_id), runtime.store
        self._room = MAX_CHARACTERS

    async def export(self) -> ExportedAttempt:
        store = self._store
        view = await store.read_record(attempt_id=self._id)
        record = to_record(view, store.settings.namespace)
        run = await self._run(view["run_id"]) if "run_id" in view and record.retention_status != "expired" else None
        journal = await self._unpacked(await self._journal(view.get("run_id", self._id)))
        if run and (await store.read_run(run_id=run.run_id))["waves"] != run.waves:
            journal = {}  # a checkpoint has cleared it meanwhile
        input, traceback = [
            (await store.read_content(attempt_id=self._id, field=field)).get("attachment")
            for field in ("input", "traceback")
        ]
        if (await store.read_record(attempt_id=self._id)).get("retention_status") == "expired":
            raise ResultExpired(f"the journal of attempt {self._id} has expired; export sooner, or keep it for longer")

        loaded = {field: entries.load(text) for field, text in journal.items() if not field.startswith(MARK)}
        read = [one for entry in loaded.values() if isinstance(entry, Read) for one in entry.read]
        if record.kind == "turn" and input:
            read += [cause.attempt_id for cause in CAUSES.validate_json(input)]
        results = await self._results(list(dict.fromkeys(read)))
        own_log = log_of(view["sid"], None if record.kind == "turn" else record.agent_id)
        transcript = await self._transcript(journal, loaded, own_log)
        inputs = [self._counted(text) for text in await read_spans(store, filter(None, [view.get("message")]))]
        return ExportedAttempt(
            format=FORMAT,
            version=VERSION,
            exported_at=datetime.now(UTC),
            record=record,
            input=self._counted(await store.packer.unpack(input or "null")),
            traceback=traceback,
            origin_id=view.get("origin_id"),
            traits=view.get("traits"),
            is_ordered=view.get("is_ordered", False),
            journal=journal,
            results=results,
            artifacts={
                one: text
                for one, result in results.items()
                if result.get("has_artifact") and (text := await self._artifact(one))
            },
            transcript=transcript + inputs,
            inputs=len(inputs),
            run=run,
            catalogue=list(await store.read_catalogue()),
            settings=(await store.read_settings())["published"],
        )

    def _counted(self, text: str) -> str:
        self._count(len(text))
        return text

    def _count(self, characters: int) -> None:
        self._room -= characters
        if self._room < 0:
            raise LimitExceeded(
                f"attempt {self._id} and what it has read are past the {MAX_CHARACTERS:,} characters of one export; "
                "split such work among children"
            )

    async def _journal(self, origin_id: str) -> dict[str, str]:
        """The journal as it stood at one moment.

        Pages come in no order, so a scan of a journal that grows may have an outcome and lack the one before it. A
        second scan has all that came before the latest outcome of the first, and is cut off there. It may have a
        later entry without the stamp that says so, which a third scan finds.
        """
        scan = partial(read_stored_journal, self._store, origin_id, patience=0)
        journal, is_one_page = await scan()
        if is_one_page:
            return journal
        for _ in range(_JOURNAL_TRIES):
            last, journal = max(_positions(journal).values(), default=0), (await scan()).fields
            positions = _positions(journal) | _positions((await scan()).fields)
            later = {field for field, position in positions.items() if position > last}
            if not any(field.endswith(RESTART) for field in later):
                return {field: text for field, text in journal.items() if later.isdisjoint((field, MARK + field))}
        raise Conflict(f"attempt {self._id} was retried each time that its journal was read; try again")

    async def _unpacked(self, fields: dict[str, str]) -> dict[str, str]:
        self._count(sum(len(field) + size_of(text) for field, text in fields.items()))
        return await self._store.packer.unpack_fields(dict(sorted(fields.items())))

    async def _results(self, ids: list[str]) -> dict[str, dict[str, Any]]:
        """The results of those attempts, but for the ones whose records are gone."""
        results = {}
        for page in pages(ids, _RESULTS_A_PAGE):
            for result in await self._store.collect(ids=page, results=True, reports_gone=True):
                if "is_gone" in result:
                    continue
                if result.get("committed"):
                    with suppress(ResultExpired):
                        result["content"] = await text_of(self._store, StoredResult.model_validate(result))
                    del result["committed"]
                self._counted(str(result))
                results[result["attempt_id"]] = result
        return results

    async def _artifact(self, attempt_id: str) -> str:
        parts, start, is_packed = [], 0, False
        while (page := await self._store.export_artifact(attempt_id=attempt_id, start=start))["attachment"]:
            parts.append(page["attachment"])
            start, is_packed = page["stop"], "is_packed" in page
        text = "".join(parts)
        self._count(size_of(text) if is_packed else len(text))
        return await self._store.packer.unpack(text) if is_packed else text

    async def _transcript(self, journal: dict[str, str], loaded: dict[str, Entry], own_log: str) -> list[str]:
        """All the entries that it has read, each once. The journal's spans are changed to spans of that list."""
        seen = {
            identity: spans_seen(entry.parsed(), own_log)
            for identity, entry in loaded.items()
            if isinstance(entry, Value) and identity.rpartition("/")[2].startswith("#transcript:")
        }
        longest: dict[tuple[str, int], int] = {}
        for log, first, stop in (span for spans in seen.values() for span in spans):
            longest[log, first] = max(stop, longest.get((log, first), 0))
        texts, starts = list[str](), {}
        for (log, first), stop in longest.items():
            starts[log, first] = len(texts)
            texts += map(self._counted, await read_spans(self._store, [(log, first, stop)]))
            if len(texts) < starts[log, first] + stop - first:
                raise ResultExpired(f"the transcript that attempt {self._id} read has expired; export sooner")
        for identity, spans in seen.items():
            moved = [("", starts[log, first], starts[log, first] + stop - first) for log, first, stop in spans]
            journal[identity] = entries.dump(Value.of(moved)).decode()
        return texts

    async def _run(self, run_id: str) -> ExportedRun:
        view = await self._store.read_run(run_id=run_id, full=True)
        if view["attempt_id"] != self._id:
            raise Conflict(
                f"run {run_id} was resumed after attempt {self._id}, and keeps only its latest journal; "
                f"export {view['attempt_id']}"
            )
        checkpoints: list[tuple[str, str]] = []
        while (first := view["base"] + len(checkpoints)) <= view["head"]:
            last = min(first + _CHECKPOINTS_A_PAGE - 1, view["head"])
            page = [one async for one in read_checkpoints(self._store, run_id, first, last)]
            if not page:
                raise Conflict(f"Redis lost checkpoints of run {run_id} while they were read; try again")
            checkpoints += ((header, self._counted(body)) for header, body in page)
        return ExportedRun.model_validate(view | {"checkpoints": checkpoints})
