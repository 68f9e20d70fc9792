import asyncio
import random
import re
from functools import partial

import pytest

from depute import Conflict, Depute, InvalidInput, LimitExceeded, NotFound
from depute.records.redaction import Redactor, Secrets
from depute.tasks.core.unwrapping import unwrap
from tests.support.waiting import until
from tests.tasks.commands.reading import client_of

EXITED = {"process_status": "exited", "exit_code": 0}


def executions_of(app, session="s"):
    executions = app.session(session).executions
    return executions, partial(executions.record, execution_token="k")


async def test_pages_end_on_a_character_boundary(app):
    executions, record = executions_of(app)
    await record("t", fragment="aé🙂z\n")

    pages = [await executions.read("t", limit=4)]
    while pages[-1].has_more:
        pages.append(await executions.read("t", pages[-1].next_cursor, limit=4))

    assert [page.text for page in pages] == ["aé", "🙂", "z\n"]


@pytest.mark.parametrize(("seed", "limit"), [(1, 7), (2, 100), (3, 9000), (4, 30_000)])
async def test_any_mix_of_appends_trims_pages_and_reconnects_gives_the_text_or_a_gap(redis, seed, limit):
    rng = random.Random(seed)
    settings = {"max_output_bytes": limit, "max_session_output_bytes": 2 * limit}
    apps = [Depute(redis.url, **settings) for _ in range(2)]
    executions, record = executions_of(apps[0])
    written = dict.fromkeys("abc", b"")
    readers = {}
    for name in written:
        await record(name)
        readers[name] = (await executions.read(name)).next_cursor, 0
    gaps = pages = 0

    for _ in range(250):
        name = rng.choice("abc")
        if rng.random() < 0.4:
            text = "".join(rng.choices("ab\n\0é€🙂", k=rng.randint(0, rng.choice([3, limit // 8, limit]))))
            written[name] += text.encode()
            whole = {"snapshot": written[name].decode()}
            stored = await record(name, **(whole if rng.random() < 0.2 else {"fragment": text}))
            assert (stored.retained_end, stored.output_revision) == (len(written[name]), 0)
            sizes = [one.retained_bytes for one in (await executions.list()).records]
            assert max(sizes) <= limit and sum(sizes) <= 2 * limit
            continue
        (cursor, offset), size = readers[name], rng.choice([4, 5, 7, 64, 4064, 5000, 65_536])
        page = await executions_of(rng.choice(apps))[0].read(name, cursor, limit=size)
        assert page.gap == page.resync_required == (offset < page.retained_start)
        expected = "" if page.gap else written[name][offset : offset + size].decode(errors="ignore")
        assert page.text == expected
        offset = page.retained_start if page.gap else offset + len(expected.encode())
        assert page.has_more == (offset < len(written[name]))
        readers[name] = page.next_cursor, offset
        gaps, pages = gaps + page.gap, pages + bool(page.text)

    assert gaps and pages
    for app in apps:
        unwrap(app).link.close()


async def test_a_snapshot_that_extends_keeps_cursors_and_any_other_needs_a_resync(app):
    executions, record = executions_of(app)
    await record("t", snapshot="one", screen="$")
    cursor = (await executions.read("t")).next_cursor
    screen = (await executions.read("t", source="screen")).next_cursor

    await record("t", snapshot="one two", screen="$")
    await record("t", label="only metadata")
    assert (await executions.read("t", cursor)).text == " two"
    assert not (await executions.read("t", screen, source="screen")).resync_required

    assert (await record("t", snapshot="other text", screen="$ ls")).output_revision == 1
    page = await executions.read("t", cursor)
    assert (page.text, page.gap, page.resync_required) == ("", True, True)
    assert (await executions.read("t", page.next_cursor)).text == "other text"
    assert (await executions.read("t", screen, source="screen")).resync_required


async def test_a_capture_of_another_command_is_a_conflict(app):
    executions, record = executions_of(app)
    before = await record("t", command_generation=3, fragment="kept", **EXITED)

    for capture in (
        {},
        {"execution_token": "other"},
        {"execution_token": "k", "command_generation": 4},
        {"execution_token": "k", "process_status": "exited", "exit_code": 1},
    ):
        with pytest.raises(Conflict):
            await executions.update("t", fragment="more", **capture)

    assert await executions.get("t") == before


async def test_running_after_exited_and_older_activity_are_ignored(app):
    executions, record = executions_of(app)
    await record("t", snapshot="new", activity_seq=5, turn_state="busy")
    stale = await record("t", snapshot="old", activity_seq=4, turn_state="awaiting_input")
    assert (stale.turn_state, stale.activity_seq) == ("busy", 5)

    await record("t", **EXITED)
    await record("t", process_status="running", snapshot="late", activity_seq=9)

    assert (await executions.mark_unknown("t", "the host is gone")).process_status == "exited"
    assert (await executions.read("t")).text == "new"


async def test_pending_lists_foreground_records_that_run_or_owe_output(app):
    executions, record = executions_of(app)
    await record("running")
    await record("background", background_id="1")
    await record("done", snapshot="all", **EXITED)
    assert (await record("owing", activity_seq=2, **EXITED)).output_pending

    assert [one.execution_id for one in await executions.pending()] == ["owing", "running"]
    await record("owing", activity_seq=2, snapshot="at last")
    assert (await executions.mark_unknown("running", "no answer")).unknown_reason == "no answer"
    assert await executions.pending() == []


async def test_a_capture_whose_reply_was_lost_is_stored_once(app):
    store = unwrap(app).store
    capture = {"execution_token": "k", "capture_id": "once"}

    for _ in range(2):
        await store.capture(session_id="s", execution_id="t", creates=True, capture=capture, fragment=b"text")

    assert (await app.session("s").executions.read("t")).text == "text"


async def test_a_full_session_trims_finished_records_first_and_oldest_first(local):
    executions, record = executions_of(await local(max_session_output_bytes=30))
    await record("running", fragment="r" * 10)
    await record("older", fragment="o" * 10, **EXITED)
    await record("newer", fragment="n" * 10, **EXITED)

    await record("running", fragment="r" * 14)

    kept = {one.execution_id: (one.retained_bytes, one.output_coverage) for one in (await executions.list()).records}
    assert kept == {"running": (24, "complete"), "older": (0, "partial"), "newer": (6, "partial")}


async def test_at_the_record_cap_the_earliest_finished_goes_and_changes_asks_for_a_resync(local):
    executions, record = executions_of(await local(max_executions=2))
    for name in "ab":
        await record(name)
    with pytest.raises(LimitExceeded, match="max_executions"):
        await record("c")
    for name in "ba":
        await record(name, **EXITED)
    cursor = (await executions.list()).cursor

    await record("c")

    changes = await executions.changes(cursor, ids=["a", "b", "c"])
    assert ([one.execution_id for one in changes.records], changes.missing_ids) == (["c"], ["b"])
    assert changes.resync_required and not (await executions.changes(changes.cursor)).resync_required


async def test_changes_blocks_until_a_watched_record_moves(app):
    executions, record = executions_of(app)
    await asyncio.gather(*(record(f"t{number}") for number in range(120)))
    listed = await executions.list()
    assert [one.sequence for one in listed.records] == list(range(120, 0, -1))
    assert (await executions.changes(listed.cursor, timeout=0.01)).records == []

    waiting = asyncio.create_task(executions.changes(listed.cursor, ids=["t1"], timeout=None))
    await record("t2", fragment="not watched")
    await record("t1", fragment="watched")

    changes = await waiting
    [moved] = changes.records
    assert (changes.after_sequence, changes.sequence) == (120, 122)
    assert (moved.execution_id, moved.output_sequence, moved.state_sequence) == ("t1", 122, 2)


async def test_observe_shares_one_budget_and_a_bad_item_fails_alone(app):
    executions, record = executions_of(app)
    for name in "ab":
        await record(name, fragment=name * 60_000, screen="screen")

    found = await executions.observe([("a", "screen"), "gone", ("a", "colour"), ("a", "output", "c1"), 7, "a", "b"])

    assert [(one.error or "").partition(":")[0] for one in found[1:5]] == ["NotFound", *["InvalidInput"] * 3]
    assert found[0].page.text == "screen"
    assert [len(one.page.text) for one in found[5:]] == [32_765] * 2
    with pytest.raises(InvalidInput, match="1 to 32"):
        await executions.observe(["a"] * 33)


async def test_another_sessions_id_is_not_found_and_its_cursor_is_refused(app):
    (mine, record), (theirs, record_theirs) = executions_of(app), executions_of(app, "other")
    await record("t", fragment="mine")
    with pytest.raises(NotFound):
        await theirs.get("t")
    with pytest.raises(NotFound):
        await theirs.read("t")
    await record_theirs("t", fragment="theirs")

    for call in (
        theirs.read("t", (await mine.read("t")).next_cursor),
        theirs.changes((await mine.list()).cursor),
        mine.read("t", (await mine.read("t")).next_cursor, source="screen"),
        mine.read("t", limit=3),
        mine.read("t", limit=65_537),
        mine.record("new"),
        record("t", fragment="a", snapshot="b"),
        record("t", fragment="\ud800"),
        record("t", label="\ud800"),
        record("t", exit_code=1),
    ):
        with pytest.raises(InvalidInput):
            await call


async def test_an_expired_record_is_not_recreated_by_update_and_shares_no_cursor_with_its_namesake(app):
    executions, record = executions_of(app)
    await record("t", fragment="old", **EXITED)
    await record("silent", fragment="old")
    cursor = (await executions.read("t")).next_cursor

    unwrap(app).store.clock_shift = 86_401_000
    await unwrap(app).link.sweeper.timers()

    assert (await executions.list()).records == []
    with pytest.raises(NotFound):
        await executions.update("t", execution_token="k", fragment="new")
    await record("t", fragment="new text")
    assert (await executions.read("t", cursor)).gap


async def test_a_deleted_session_leaves_no_key_of_its_execution_records(app):
    @app.subagent()
    async def talker(ctx) -> None:
        await ctx.log("text")
        await asyncio.Event().wait()

    _, record = executions_of(app)
    await asyncio.gather(*(record(f"t{number}", fragment="a", screen="b") for number in range(60)))
    await anext((await app.session("s").delegate(talker)).output())

    await app.session("s").delete()

    names = {"execution", "output", "executions", "finished", "pending", "trimmable", "ran", "timers", "session"}
    await until(lambda: not names & {key.split(":")[2] for key in client_of(app).keys("*")}, "the end of its keys")


def test_a_secret_is_redacted_wherever_the_stream_is_split():
    secrets = {"A_TOKEN": "abcdef", "B_PASSWORD": "abcdef-longer", "C_KEY": "efghij", "URL": "redis://:hunter22@host"}
    text = "abc abcdef abcdef-longer efghij hunter22 harmless abcde"

    for first in range(len(text)):
        for second in range(first, len(text)):
            redactor = redactor_of(secrets | {"PATH": "harmless", "SHORT_KEY": "abc"})
            pieces = [redactor.feed(text[:first]), redactor.feed(text[first:second])]
            pieces.append(redactor.feed(text[second:], final=True))
            assert "".join(pieces) == "abc [redacted] [redacted] [redacted] [redacted] harmless abcde"


def test_a_release_shows_at_most_five_characters_of_a_secret_and_loses_no_other_text():
    text = "a sk-very-secret b sk-v c"
    for first in range(len(text)):
        for second in range(first, len(text)):
            redactor = redactor_of({"A_TOKEN": "sk-very-secret"})
            pieces = (text[:first], text[first:second], text[second:])
            shown = "".join(redactor.feed(piece) + redactor.release() for piece in pieces)
            assert re.fullmatch(r"a (|s|sk|sk-|sk-v|sk-ve)(\[redacted\])+ b sk-v c", shown)


def redactor_of(environment):
    secrets = Secrets()
    secrets.add(environment)
    return Redactor(secrets)
