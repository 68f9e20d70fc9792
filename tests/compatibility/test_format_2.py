"""What format 2 stores, every later release opens and finishes.

The store's clock is set back to when the fixture was written, so nothing in it ever expires.
"""

import json
import re
from collections import Counter

import httpx
import pytest

from depute import AttemptCancelled, AttemptFailed, Conflict, TurnStopped
from depute.tasks.core.sweeps import Sweeper
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.allowances import allowances, override
from depute.tasks.schedules.directing import Schedules
from depute.tasks.timelines.reading import read_timeline
from depute.web import create_app
from tests.compatibility import dumps, format_2
from tests.support import storage
from tests.support.waiting import PATIENCE, until, until_record
from tests.tasks.commands.repositories import refs

HEADER, ROWS = dumps.read(dumps.FORMAT_2)
IDS = HEADER["ids"]
HOUR = 3_600_000
COMPRESSED, OBJECT = "naïve " * 800, "large " * 2000
A_FOLDER = re.compile(r"/(tmp|home|root|usr|opt|var|Users|private)\\*/")


def user(text):
    return {"role": "user", "content": text}


TALK = [user("long"), OBJECT, user("compact"), ["compact"]]
INHERITED = ["a summary", ["compact"]]
PLANNED = ["a plan", ["faster", "news", [user("plan"), "a plan"]]]
# The status in the fixture, and the result in the end.
ATTEMPTS = {
    "long": ("completed", [OBJECT]),
    "compact": ("completed", [["compact"]]),
    "large result": ("completed", OBJECT),
    "spent": ("completed", "spent"),
    "archived": ("failed", AttemptFailed),
    "failed": ("failed", AttemptFailed),
    "stopped": ("cancelled", TurnStopped),
    "rewound": ("cancelled", AttemptCancelled),
    "to be rewound": ("accepted", AttemptCancelled),
    "watched": ("accepted", "held by a watch"),
    "retry": ("accepted", [OBJECT, "mended"]),
    "ready": ("accepted", OBJECT),
    "steering": ("accepted", [["held reply", "hurry"]]),
    "queued": ("accepted", [["next"]]),
    "tally": ("waiting", [7, "from the first iteration"]),
    "asking": ("waiting", "asking"),
    "granted": ("waiting", "granted"),
    "called": ("waiting", "called"),
    "first in line": ("waiting", "first in line"),
    "second in line": ("waiting", "second in line"),
    "holder": ("running", "holder"),
    "tick": ("running", None),
    "late": ("running", "served"),
    "racer": ("running", ["quick", "slow", "timed out", "2025-01-15 12"]),
    "bulky": ("running", [COMPRESSED, COMPRESSED, OBJECT, COMPRESSED, OBJECT]),
    "graph": ("running", {"trail": ["first", "second", "third"]}),
    "heir": ("running", [INHERITED, ["its own summary"]]),
    "hooked": ("running", [{"cents": 42}, "green"]),
    "editor": ("running", "zero\none\ntwo\n"),
    "answering": ("running", [["held reply", "hurry"]]),
    "ended tick": ("completed", "a tick"),
    "claimed": ("completed", "news"),
    "planner": ("running", PLANNED),
    "follower": ("waiting", PLANNED),
    "director": ("running", ["from its parent"]),
    "patron": ("running", ["child of a step", "other child", True]),
    "nester": ("running", "nested"),
    "lender": ("waiting", "unread"),
    "cooled": ("waiting", "cooled"),
    "impatient": ("waiting", "timed out"),
    "granted before": ("running", "granted before"),
    "overspender": ("waiting", "overspent"),
    "merger": ("running", ["+shared", "yes\n", "zero\nshared\n", "theirs\n", "zero\none\ntwo\n"]),
    "placed": ("completed", None),
    "unplaced": ("waiting", AttemptFailed),
    "spared tick": ("running", None),
    "suppressed": ("completed", "one too many"),
    "displaced": ("waiting", [["compact"]]),
}
LEFT_TO_RUN = [
    *(f"model of {name}" for name in ("holder", "called", "first in line", "second in line")),
    *("asking spends 2", "granted spends 2", "mended", "after the archive", "third node", "edit two", "think next"),
    *("tick of weekly", "tick of declared", "granted before spends 3", "edit one", "edit two", "set up"),
]


def load(fleet, milliseconds_later):
    dumps.load(fleet.redis.url, ROWS)
    format_2.load_files(fleet.folder, HEADER["files"])
    return format_2.load_app(fleet, HEADER["written_at"] + 1000 + milliseconds_later, lease_seconds=4).app


@pytest.fixture
def app(fleet, monkeypatch):
    """A client that fires no timer. Many are due, and they would change what its test is reading."""
    monkeypatch.setattr(Sweeper, "set_alarm", lambda sweeper, seconds: None)
    return load(fleet, 0)


def test_the_fixture_holds_every_key_timer_and_encoding_of_format_2():
    """If one is new, have tests/compatibility/write_format_2.py store it."""
    assert format_2.missing(ROWS) == []


def test_every_kind_of_call_that_a_journal_can_hold_is_in_a_fixture():
    """If one is new, have a writer of format 2 store it."""
    earlier = [*dumps.read(dumps.FORMAT_1)[1], *dumps.read(dumps.FORMAT_1_STEPS)[1], *ROWS]

    assert format_2.missing_calls([*earlier, *dumps.read(dumps.FORMAT_2_AGENTS)[1]]) == []
    assert {"round", "unit", "interrupted"} <= set(format_2.missing_calls(earlier))


@pytest.mark.parametrize(
    ("key", "lacks"),
    [
        ("party:", {"the key party"}),
        ("timers-2", {"the timer tick", "the timer watch"}),
        ("journal:", {"a stamp with due", "a compressed step"}),
    ],
)
def test_a_fixture_that_lacks_one_is_noticed(key, lacks):
    assert lacks <= set(format_2.missing([row for row in ROWS if not row["key"].startswith(dumps.PREFIX + key)]))


async def test_all_that_format_2_holds_can_be_read_and_names_no_folder_of_its_machine(app, fleet):
    assert IDS.keys() == {*ATTEMPTS, "run", "threaded", "rewound run"}
    records = {record.attempt_id: record async for record in app.attempts()}
    assert {name: records[IDS[name]].execution_status for name in ATTEMPTS} == {
        name: status for name, (status, _) in ATTEMPTS.items()
    }
    texts, outputs = [dumps.FORMAT_2.read_text()], {}
    for id, record in records.items():
        texts.append(json.dumps(await app.attempt(id).export()))
        await fleet.inspector.journal(id)
        await read_timeline(unwrap(app).store, record)
        outputs[id] = "".join([page.text async for page in app.attempt(id).output(follow=False)])
    assert [found[0] for found in map(A_FOLDER.search, texts) if found] == []

    chat = app.session("chat")
    assert outputs[IDS["archived"]] == OBJECT
    assert await fleet.inspector.input(IDS["ready"]) == OBJECT
    assert (await app.workflow_run(IDS["run"]).checkpoint()).state["text"] == OBJECT
    assert (records[IDS["retry"]].retry_of, records[IDS["tally"]].iteration) == (IDS["failed"], 2)
    assert [one.attempt_id async for one in app.attempts(error_type=ValueError)] == [IDS["failed"]]
    assert [(one.attempt_id, one.data["meter"]) for one in await chat.questions()] == [(IDS["asking"], "tokens")]
    assert [(row.group, row.tokens, row.cost) for row in await app.usage(by="tenant") if row.group] == [
        ("acme", 12, 0),
        ("initech", 1, 0.25),
    ]
    (narrow,) = [one async for one in allowances(unwrap(app), "narrow")]
    assert (narrow.concurrency, narrow.running, narrow.waiting) == (2, 2, 2)
    schedules = await Schedules(unwrap(app)).all()
    assert [(one.name, one.paused, bool(one.queued_at), bool(one.misses)) for one in schedules] == [
        ("declared", False, False, False),
        ("briefing", False, False, False),
        ("stalled", False, False, False),
        ("weekly", True, True, False),
        ("skipping", True, False, True),
        ("yearly", False, False, False),
        ("spared", False, False, False),
    ]

    talk, shown = app.session("talk"), ""
    assert await talk.transcript() == [*TALK, user("held reply")]
    assert await talk.transcript(compacted=True) == [*INHERITED, user("held reply")]
    async for event in talk.events(text=True):
        assert event.type != "gap"
        if event.type == "delta" and event.attempt_id == IDS["answering"] and "Well" in (shown := shown + event.text):
            break
    assert shown == "Hm. Well, "


async def test_the_keys_that_format_2_holds_still_name_the_same_work(app):
    talk = app.session("talk", profile="reply")

    assert (await talk.send("next", key="queued")).id == IDS["queued"]
    assert (await app.attempt(IDS["failed"]).retry(key="again")).id == IDS["retry"]
    assert await Schedules(unwrap(app), "chat").trigger("weekly", "first") == IDS["tick"]
    with pytest.raises(Conflict, match="already rewound"):
        await talk.rewind(0, key="edit")
    with pytest.raises(Conflict, match="key"):
        await app.attempt(IDS["hooked"]).signal("paid", {"cents": 43}, key="payment")


async def test_what_the_killed_worker_wrote_last_still_has_its_effect(app, fleet):
    store = unwrap(app).store

    await store.note_divergence(await format_2.fence_of(fleet, IDS["racer"]))
    assert [one.event for one in (await app.attempt(IDS["racer"]).record()).timeline].count("diverged") == 1

    stalled = await app.attempt(IDS["merger"]).record()
    assert (stalled.waiting_reason, stalled.waiting_detail) == ("remote", "origin does not answer")

    assert (await store.enter_worktree(await format_2.fence_of(fleet, IDS["editor"]), place=None))["has_moved"]


async def test_a_step_that_waits_to_take_back_what_it_lent_gets_it_when_there_is_room(app):
    async def provider(concurrency):
        await override(unwrap(app), "provider", None, {"concurrency": concurrency})
        (found,) = [one async for one in allowances(unwrap(app), "provider")]
        return found

    before, after = await provider(1), await provider(9)

    assert (before.waiting, after.waiting, after.running - before.running) == (2, 0, 2)  # it and the displaced turn


async def test_a_lease_that_is_listed_for_format_1_leaves_that_list_with_its_owner(app, fleet):
    token = (await format_2.fence_of(fleet, IDS["answering"]))["token"]
    assert fleet.redis.client.zscore(f"{dumps.PREFIX}leases", token)

    await app.session("talk").stop()

    assert fleet.redis.client.zscore(f"{dumps.PREFIX}leases", token) is None


async def test_a_run_of_a_rewound_turn_still_cannot_be_resumed(app):
    with pytest.raises(Conflict, match="rewound"):
        await app.workflow_run(IDS["rewound run"]).resume()


@pytest.mark.heavy
@pytest.mark.timeout(300)
async def test_all_that_format_2_holds_is_finished_and_nothing_journaled_runs_again(fleet):
    app = load(fleet, HOUR)
    chat, run, remote = app.session("chat"), app.workflow_run(IDS["run"]), fleet.folder / "remote.git"
    more, kept = app.session("more"), [record.attempt_id async for record in app.attempts()]

    def refs_of_the_deleted_session():
        return [ref for ref in refs(remote) if not any(id in ref for id in kept)]

    async def asked_again():
        return [one for one in await more.questions() if one.id != withdrawn.id]

    assert refs_of_the_deleted_session()
    [withdrawn] = await more.questions()
    worker = await fleet.worker()
    await more.answer((await until(asked_again, "the question of the restarted command"))[0].id, "yes")
    for session in (chat, app.session("paused")):
        await session.answer((await session.questions())[0].id, True)
    await app.attempt(IDS["tally"]).signal("add", 0)
    await run.signal("signed", "grace")
    async with httpx.AsyncClient(transport=httpx.ASGITransport(create_app(app))) as http:
        assert (await http.post(HEADER["callback"], json="green")).status_code == 204

    for name, (_, result) in ATTEMPTS.items():
        if isinstance(result, type):
            with pytest.raises(result):
                await app.attempt(IDS[name]).result(PATIENCE)
        else:
            assert (name, await app.attempt(IDS[name]).result(PATIENCE)) == (name, result)
    assert (await run.result(PATIENCE)).model_dump() == {"text": OBJECT, "signed_by": "grace"}
    threaded = app.workflow_run(IDS["threaded"])
    with pytest.raises(AttemptFailed):
        await threaded.result(PATIENCE)
    assert (await threaded.status()).uncertain == ["overdue"]
    resumed = await threaded.resume(recover_uncertain=True)
    assert (await resumed.result(PATIENCE)).model_dump() == {"notes": "unblocked", "made_by": "the writer"}
    for name, result in {"archived": "after the archive", "stopped": [["held stop"]]}.items():
        assert await (await app.attempt(IDS[name]).retry()).result(PATIENCE) == result
    remembering = await app.session("old").delegate("scribe", "again", agent_id="ada")
    assert await remembering.result(PATIENCE) == ["remembered", "again"]
    later = [user("held reply"), user("hurry"), ["held reply", "hurry"], user("next"), ["next"]]
    assert await app.session("talk").transcript() == TALK + later
    assert await app.session("displaced").transcript(compacted=True) == ["a summary", "an aside", ["compact"]]
    assert (await app.attempt(IDS["unplaced"]).record()).error_type == "NotFound"  # and it did not wait anew
    spared = await until_record(app.attempt(IDS["spared tick"]), delivery_status="delivered")
    assert spared.automatic_continuation_suppressed_by_run_id is None
    async with app.session("edited").turn() as turn:
        assert ([one.attempt_id for one in turn.results], await turn.transcript()) == ([IDS["watched"]], ["kept"])

    async def all_have_ticked():
        return all(one.last_attempt_id and not one.queued_at for one in await Schedules(unwrap(app)).all())

    async def all_has_ended():
        return not (await fleet.inspector.page(status="open")).records

    await until(all_have_ticked)
    (briefing,) = await Schedules(unwrap(app), "briefed").all()
    assert (await app.attempt(briefing.last_attempt_id).record()).metadata["tenant"] == "umbrella"
    for name in ("stalled", "weekly"):
        await chat.unschedule(name)
    for name in ("skipping", "yearly"):
        await more.unschedule(name)
    await app.session("spared").unschedule("spared")
    await until(all_has_ended)
    await until(lambda: not refs_of_the_deleted_session())
    assert Counter(text for text, _ in fleet.marks()) == Counter(LEFT_TO_RUN)
    assert [(row.tokens, row.cost) for row in await app.usage(by="tenant") if row.group == "acme"] == [(28, 1)]

    async def is_empty():
        await storage.pass_time(app, 30 * storage.DAY)
        return storage.sizes(app).keys() == {"limits-overridden"} and not format_2.objects(fleet.folder)

    worker.terminate()
    await fleet.until_exited(worker)
    await until(is_empty, "the expiry of all but an operator's overrides")
