"""What each command prints with `--json`. A later release may add a field here, and may not remove or change one.

A shape is a dict with exactly those keys, a list of one or more items of one shape, a type, or a value. A record is
named by its class, whose fields surface.txt lists.
"""

import asyncio
import json
import re
import shlex
import sys
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import pytest
import typer
from pydantic import BaseModel, TypeAdapter, ValidationError

from depute import (
    AttemptRecord,
    DailyUsage,
    Depute,
    ExecutionRecord,
    HistoryPage,
    OutputPage,
    Question,
    RunStatus,
    Schedule,
    Sequence,
    cli,
)
from depute.records.fleet import CatalogueEntry, WorkerInfo
from depute.records.limits import AllowancePage
from depute.records.overview import IdleRun
from depute.records.workflows import Graph
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery.conversations import ConversationTurn
from tests.cli.conftest import depute  # noqa: F401 (a fixture)
from tests.compatibility import surface
from tests.support.fleet import Fleet
from tests.support.servers import RedisServer
from tests.support.waiting import until, until_record


class Lines(NamedTuple):
    """One or more lines, each a JSON value of its own."""

    each: Any


class Extended(NamedTuple):
    """A record with more keys beside its own."""

    record: type[BaseModel]
    more: dict[str, Any]


def report(verb, done):
    return {"dry_run": bool, "count": int, verb: [done], "skipped": [{"attempt_id": str, "reason": str}]}


SHOWN = {
    "record": AttemptRecord,
    "detail": str,
    "input": None,
    "result": None,
    "traceback": None,
    "questions": [],
    "run": None,
    "message": None,
}
LISTED = {
    "attempts": [Extended(AttemptRecord, {"detail": str})],
    "questions": [Question],
    "planned": [IdleRun],
    "next": None,
    "count": int,
}
MEMORY = {
    "keys": int,
    "keys_read": int,
    "is_estimate": bool,
    "used_bytes": int,
    "by_kind": dict[str, int],
    "by_definition": dict[str, int],
    "problem": None,
}
FINDING = {
    "problem": Literal["missing", "diverged", "failed"],
    "name": str,
    "version": str,
    "message": str,
    "count": int,
    "attempts": [str],
}
# `Work` makes what a word in capitals stands for.
PRINTED = {
    "cancel ASKING": {"attempts": [AttemptRecord]},
    "cancel --session doomed": {"session_id": str},
    "cancel ASKING DONE --dry-run": report("cancelled", {"attempt_id": str}),
    "check": {"findings": [FINDING], "live": int, "replayed": int, "partly_replayed": int, "skipped": int},
    "delegate echo text": {"record": AttemptRecord},
    "delegate echo text --wait": {"record": AttemptRecord, "result": "text"},
    "delegate fail --wait": {"record": AttemptRecord, "result": None},
    "doctor": {
        "healthy": bool,
        "findings": [{"check": str, "level": Literal["ok", "warning", "failure"], "text": str}],
        "memory": MEMORY,
    },
    "executions drawn": [ExecutionRecord],
    "graph review": Graph,
    "health": {"healthy": True, "problems": []},
    "health --beat": {"healthy": False, "problems": [str]},
    "history RUN": HistoryPage,
    "limits": AllowancePage,
    "logs DRAWN": Lines(OutputPage),
    "logs DRAWN --screen": Lines(OutputPage),
    "logs DRAWN --tree": Lines(Extended(OutputPage, {"attempt_id": str})),
    "ps --session listed": LISTED,
    "ps --session listed --limit 1": LISTED | {"questions": list, "planned": list, "next": str},
    "ps --session listed --watch": Lines(LISTED),
    "purge DONE ASKING": report("purged", {"attempt_id": str}),
    "restore RUN --sequence 0": {"run": RunStatus},
    "restore RUN --sequence 0 --wait": {"run": RunStatus, "result": {"fails": False}},
    "resume PLANNED": {"run": RunStatus},
    "resume PLANNED --wait": {"run": RunStatus, "result": {"fails": False}},
    "retry FAILED DONE": report("retried", {"attempt_id": str, "retried_by": str}),
    "retry FAILED DONE --dry-run": report("retried", {"attempt_id": str, "retried_by": None}),
    "schedules": [Schedule],
    "schedules pause yearly": Schedule,
    "schedules resume yearly": Schedule,
    "schedules trigger yearly": {"attempt_id": str},
    "send new hello --profile chat": {"record": AttemptRecord},
    "send other hello --profile chat --wait": {"record": AttemptRecord, "result": [{"role": str, "content": str}]},
    "show ASKING": SHOWN | {"questions": [Question]},
    "show DONE": SHOWN | {"input": "text", "result": "text"},
    "show FAILED": SHOWN | {"traceback": str},
    "show PLANNED": {"run": RunStatus},
    "show RUN": SHOWN | {"input": Any, "result": {"fails": False}, "run": RunStatus},
    "show TURN": SHOWN | {"input": Any, "result": list, "message": {"role": "user", "content": "hello"}},
    "start review": {"run": RunStatus},
    "start review --wait": {"run": RunStatus, "result": {"fails": False}},
    """start review '{"fails": true}' --wait""": {"run": RunStatus, "result": None},
    "turns chat": {"turns": [ConversationTurn], "before": None},
    "turns LONG": {"turns": [ConversationTurn], "before": int},
    "usage": [DailyUsage],
    "workers": {"workers": [WorkerInfo], "catalogue": [CatalogueEntry]},
}


def listed_fields(name):
    """The fields that surface.txt lists for a record, with their types, among the HTTP bodies."""
    listing = surface.LISTING.read_text("utf-8")
    found = re.search(rf"(?m)^{name}:\n((?:    .*\n)*)", listing)
    assert found, f"surface.txt does not list {name}"
    return set(re.findall(r"(?m)^    (\w+)\??:", found[1]))


def check(value, shape, path="the output"):
    if isinstance(shape, Extended):
        check({key: value[key] for key in shape.more if key in value}, shape.more, path)
        check({key: one for key, one in value.items() if key not in shape.more}, shape.record, path)
    elif isinstance(shape, dict):
        assert isinstance(value, dict), f"{path} is no object"
        assert value.keys() == shape.keys(), f"{path} has other keys"
        for key in shape:
            check(value[key], shape[key], f"{path}.{key}")
    elif isinstance(shape, list) and shape:
        assert isinstance(value, list), f"{path} is no list"
        assert value, f"{path} is empty"
        for item in value:
            check(item, shape[0], f"{path}[]")
    elif shape is None or isinstance(shape, str | bool | list):
        assert (type(value), value) == (type(shape), shape), f"{path} has another value"
    else:
        adapter = TypeAdapter(shape)
        try:
            read = adapter.validate_json(json.dumps(value), strict=True)
        except ValidationError as error:
            raise AssertionError(f"{path} has another type: {error}") from None
        assert adapter.dump_python(read, mode="json") == value, f"{path} has other fields"
        if isinstance(read, BaseModel):
            assert value.keys() == listed_fields(shape.__name__), f"{path} has other fields than surface.txt lists"


def check_text(text, shape):
    if isinstance(shape, Lines):
        check([json.loads(line) for line in text.splitlines()], [shape.each])
    else:
        check(json.loads(text), shape)


class Work:
    """Makes new work for each command, so that none depends on which others have run."""

    def __init__(self, app):
        self.app = app

    async def ended(self, name, input=None, session="work"):
        attempt = await self.app.session(session).delegate(name, input, notify="none")
        await until_record(attempt, is_terminal=True)
        return attempt.id

    async def done(self):
        return await self.ended("echo", "text")

    async def failed(self):
        return await self.ended("fail")

    async def drawn(self):
        return await self.ended("draw", session="drawn")

    async def asking(self, session="work"):
        attempt = await self.app.session(session).delegate("approve")
        await until_record(attempt, waiting_reason="question")
        return attempt.id

    async def run(self):
        run = await self.app.session("work").start("review", {})
        await run.result()
        return run.id

    async def planned(self, session="work"):
        return (await self.app.session(session).restore("review", await self.run(), checkpoint=Sequence(0))).id

    async def turn(self):
        turn = await self.app.session("chat", profile="chat").send("hello")
        await turn.result()
        return turn.id

    async def long(self):
        """A session with more turns than a page holds."""
        for _ in range(51):
            async with self.app.session("long").turn() as turn:
                await turn.append("an entry")
        return "long"

    async def lasting(self):
        """Makes what the commands find without an id."""
        await asyncio.gather(self.done(), self.drawn(), self.turn(), self.planned("listed"))
        await asyncio.gather(*map(self.asking, ("listed", "listed", "doomed")))


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    async def begin():
        await fleet.worker()
        await Work(fleet.app).lasting()

    redis = RedisServer().start()
    with pytest.MonkeyPatch.context() as monkeypatch:
        fleet = Fleet(redis, tmp_path_factory.mktemp("fleet"), monkeypatch)
        monkeypatch.setenv("DEPUTE_REDIS_URL", redis.url)
        monkeypatch.setenv("DEPUTE_WORK_DIR", str(fleet.folder / "work"))
        fleet.target, fleet.app = "tests.compatibility.json_app:app", Depute()
        try:
            asyncio.run(begin())
            yield fleet
        finally:
            unwrap(fleet.app).link.close()
            fleet.close()
            redis.close()


@pytest.mark.parametrize("line", PRINTED)
async def test_a_command_prints_the_json_that_is_pinned(busy, depute, monkeypatch, line):  # noqa: F811
    monkeypatch.setenv("DEPUTE_REDIS_URL", busy.redis.url)
    work = Work(busy.app)
    words = [await getattr(work, word.lower())() if word.isupper() else word for word in shlex.split(line)]
    if words[0] == "check":  # against a release that has dropped every definition
        monkeypatch.setitem(sys.modules, "next_release", SimpleNamespace(app=Depute()))
        words = ["-A", "next_release:app", *words]

    if "--watch" in words:  # it never ends, so it needs a process of its own
        process = busy.spawn("-m", "depute", *words, "--json")
        await until(lambda: process.log.read_text().endswith("\n"), "the first list")
        process.kill()
        printed = process.log.read_text()
    else:
        printed = (await depute(*words, "--json")).out

    check_text(printed, PRINTED[line])


def test_every_command_with_json_is_pinned():
    """If one is new, add a line to `PRINTED` for each shape that it can print."""
    commands = typer.main.get_command(cli.build()).commands
    with_json = {name for name, one in commands.items() if any("--json" in option.opts for option in one.params)}

    assert with_json == {line.split()[0] for line in PRINTED}


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ('{"total": 1}', {"count": int}),
        ('{"count": "1"}', {"count": int}),
        ('{"count": true}', {"count": int}),
        ('{"healthy": 1}', {"healthy": True}),
        ('{"items": [1]}', [int]),
        ("[]", [int]),
        ("[1]", Lines(int)),
        ('{"allowances": []}', AllowancePage),
        ('{"allowances": [], "next": null, "more": 1}', AllowancePage),
    ],
)
def test_another_shape_is_noticed(text, shape):
    with pytest.raises(AssertionError, match="the output"):
        check_text(text, shape)
