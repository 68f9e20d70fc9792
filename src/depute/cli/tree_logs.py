"""`depute logs --tree`: the output of an attempt and of all its descendants, with each line marked."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from functools import partial

from depute.app import Depute
from depute.printing import one_line, print_json
from depute.records.attempts import AttemptRecord
from depute.records.errors import NotFound
from depute.records.plain import PlainStream
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.inspection import Inspector

_LOOK_SECONDS = 0.25
_LONGEST_LINE = 2**16


class _Lines:
    """One attempt's output. Only whole lines are printed, so that no line has text of two attempts."""

    def __init__(self, record: AttemptRecord, raw: bool) -> None:
        self._mark, self._raw = f"{one_line(record.subagent_name, 80)} {record.attempt_id} | ", raw
        self._streams: dict[str | None, PlainStream] = defaultdict(PlainStream)
        self._unfinished: dict[str | None, str] = {}

    def add(self, execution_id: str | None, text: str) -> None:
        text = text if self._raw else self._streams[execution_id].feed(text)
        *lines, rest = (self._unfinished.pop(execution_id, "") + text).split("\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._unfinished[execution_id] = rest
        self._print(lines)

    def note(self, text: str) -> None:
        self._streams.clear()
        self.flush()
        self._print([text])

    def flush(self) -> None:
        self._print(list(self._unfinished.values()))
        self._unfinished.clear()

    def _print(self, lines: list[str]) -> None:
        print("".join(f"{self._mark}{line}\n" for line in lines), end="", flush=True)


async def _print_one(app: Depute, record: AttemptRecord, follow: bool, raw: bool, as_json: bool) -> None:
    lines = _Lines(record, raw)
    with suppress(NotFound):  # it has expired meanwhile
        async for page in app.attempt(record.attempt_id).output(follow=follow):
            if as_json:
                print_json({"attempt_id": record.attempt_id, **page.model_dump(mode="json")}, indent=None)
            elif page.gap or page.restarted:
                lines.note("[some output is no longer kept]" if page.gap else "[the attempt ran again from here]")
            else:
                lines.add(page.execution_id, page.text)
    lines.flush()


class _Tree:
    def __init__(self, app: Depute, root: AttemptRecord) -> None:
        self._runtime, self._session_id = unwrap(app), root.parent_session_id
        self._ids, self._since = {root.attempt_id}, root.accepted_at

    async def new_members(self) -> list[AttemptRecord]:
        """The descendants that have been accepted since the last call, oldest first."""
        found = await self._runtime.store.persist(self._accepted_lately)
        members = []
        for record in reversed(found):
            self._since = max(self._since, record.accepted_at)
            if record.parent_run_id in self._ids and record.attempt_id not in self._ids:
                self._ids.add(record.attempt_id)
                members.append(record)
        return members

    async def _accepted_lately(self) -> list[AttemptRecord]:
        since = self._since - timedelta(milliseconds=1)
        pages = Inspector(self._runtime).pages(session_id=self._session_id, since=since)
        return [record async for page in pages for record in page.records]


async def print_tree(app: Depute, root: AttemptRecord, follow: bool, raw: bool, as_json: bool) -> None:
    tree, show = _Tree(app, root), partial(_print_one, app, follow=follow, raw=raw, as_json=as_json)
    if not follow:
        for record in (root, *await tree.new_members()):
            await show(record)
        return
    followers = {asyncio.create_task(show(root))}
    try:
        while followers:
            ended, followers = await asyncio.wait(followers, timeout=_LOOK_SECONDS)
            for follower in ended:
                follower.result()
            followers |= {asyncio.create_task(show(record)) for record in await tree.new_members()}
    finally:
        for follower in followers:
            follower.cancel()
