"""Finding attempts and acting on many, with the one worker of this module."""

import re

import pytest

from depute import StoreUnavailable
from depute.cli import selections
from depute.tasks.client.attempt import Attempt
from depute.tasks.engine.search import Search
from tests.support.rig import ended
from tests.support.waiting import until


async def failures(served, session, count=1, **options):
    attempts = await served.app.session(session).delegate_many("fail", ["no"] * count, notify="inbox", **options)
    return [(await ended(attempt)).attempt_id for attempt in attempts]


def ids(rows):
    return [row["attempt_id"] for row in rows]


async def test_ps_filters_and_counts_all_that_match(served, depute):
    number = await failures(served, "counted", 2, metadata={"n": 5, "tenant": "a=b"})
    text = await failures(served, "counted", metadata={"n": "5"})
    await failures(served, "counted", metadata={"n": 55})
    filters = ["--meta", "n=5", "--since", "2h", "--error-type", "RuntimeError", "--limit", 2]

    first = (await depute("ps", *filters, "--json")).json
    second = (await depute("ps", *filters, "--json", "--cursor", first["next"])).json

    assert ids(first["attempts"] + second["attempts"]) == (number + text)[::-1]
    assert (first["count"], second["count"]) == (3, 3)
    assert "3 attempts in all" in (await depute("ps", *filters)).err
    assert (await depute("ps", *filters, "--meta", "tenant=a=b", "--json")).json["count"] == 2
    assert (await depute("ps", "--meta", "n=5", "--until", "1h", "--json")).json["count"] == 0


async def test_what_failed_lately_is_found_however_early_it_was_accepted(served, depute):
    session = served.app.session("lately")
    await failures(served, "lately")
    late = await ended(await session.delegate("fail", "no", notify="inbox", delay=0.05))
    since = ["-s", "lately", "--ended-since", late.terminal_at.isoformat(), "--json"]

    assert ids((await depute("ps", *since)).json["attempts"]) == [late.attempt_id]
    assert ids((await depute("retry", *since, "--dry-run")).json["retried"]) == [late.attempt_id]


async def test_ps_prints_its_rows_before_it_counts(served, depute, monkeypatch):
    *_, newest = await failures(served, "uncounted", 2)

    async def cut_off(self, cursor):
        raise StoreUnavailable("Redis has gone")

    monkeypatch.setattr(Search, "count", cut_off)
    outcome = await depute("ps", "-s", "uncounted", "--limit", 1)

    assert (outcome.code, newest in outcome.out) == (5, True)


@pytest.mark.parametrize("command", ["retry", "cancel"])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "at least one filter"),
        (["--dry-run"], "at least one filter"),
        (["att_1", "--name", "fail"], "either"),
        (["--name", ""], "a name must be"),
        (["--since", ""], "an age such as"),
        (["--meta", "tenant"], "KEY=VALUE"),
        (["--meta", "a=1", "--meta", "a=2"], "two values"),
        (["--status", "faild"], "did you mean 'failed'"),
        (["--since", "1h", "--until", "2h"], "swap them"),
    ],
)
async def test_an_empty_or_wrong_filter_is_refused(served, depute, command, arguments, cause):
    assert (await depute(command, *arguments)).refused(2, cause)


async def test_a_dry_run_changes_nothing_and_foretells_the_skips_of_a_retry(served, depute):
    session = served.app.session("mixed")
    (failed,) = await failures(served, "mixed")
    completed = (await ended(await session.delegate("echo", 1))).attempt_id
    live = await session.delegate("echo", 1, delay=600)

    dry = (await depute("retry", "-s", "mixed", "--dry-run", "--json")).json
    assert (await served.app.attempt(failed).record()).retried_by is None
    real = (await depute("retry", "-s", "mixed", "--json")).json

    assert (dry["dry_run"], dry["count"], ids(dry["retried"])) == (True, 3, [failed])
    assert real["retried"] == [
        {"attempt_id": failed, "retried_by": (await served.app.attempt(failed).record()).retried_by}
    ]
    assert dry["skipped"] == real["skipped"]
    assert ids(real["skipped"]) == [completed, live.id]


async def test_a_retry_that_fails_again_is_not_picked_up_even_by_a_repeat_with_the_same_key(served, depute):
    old = await failures(served, "again", 40)
    command = ["retry", "-s", "again", "--status", "failed", "--key", "monday", "--json"]

    first = (await depute(*command)).json
    retries = [(await ended(served.app.attempt(row["retried_by"]))).attempt_id for row in first["retried"]]
    second = (await depute(*command)).json

    assert ids(first["retried"]) == old
    assert (second["retried"], sorted(ids(second["skipped"]))) == (first["retried"], sorted(retries))
    assert await served.inspector.search(session_id="again").count() == 80


async def test_a_repeat_finishes_what_an_interrupted_retry_left(served, depute, monkeypatch):
    old, real = await failures(served, "cut", 20), Attempt.retry
    until_now = (await served.inspector.fleet()).now.isoformat()

    async def cut_off(self, **options):
        if self.id == old[-1]:
            raise StoreUnavailable("Redis has gone")
        return await real(self, **options)

    with monkeypatch.context() as patched:
        patched.setattr(Attempt, "retry", cut_off)
        broken = await depute("retry", "-s", "cut", "--until", until_now)
    repeated = await depute("retry", "-s", "cut", "--until", until_now, "--json")

    assert (broken.code, "safe to repeat" in broken.err) == (5, True)
    assert (repeated.code, ids(repeated.json["retried"])) == (0, old[-1:])


async def test_an_interrupted_retry_tells_how_to_repeat_it_so_that_its_own_failures_are_left_out(
    served, depute, monkeypatch
):
    old, real = await failures(served, "told", 20), Attempt.retry
    command = ["retry", "-s", "told", "--status", "failed"]

    async def cut_off(self, **options):
        if self.id == old[-1]:
            raise StoreUnavailable("Redis has gone")
        return await real(self, **options)

    async def retries_of(attempt_ids):
        retries = [(await served.app.attempt(one).record()).retried_by for one in attempt_ids]
        return [(await ended(served.app.attempt(one))).attempt_id for one in retries]

    with monkeypatch.context() as patched:
        patched.setattr(Attempt, "retry", cut_off)
        broken = await depute(*command)
    at_the_start, at_the_end = re.findall(r"with (--key \S+) added", broken.err)
    await retries_of(old[:-1])
    repeated = await depute(*command, *at_the_end.split(), "--json")

    assert (at_the_start, ids(repeated.json["retried"]), "--key" in repeated.err) == (at_the_end, old, False)
    retries = await retries_of(old)
    assert await served.inspector.search(session_id="told").count() == 40
    assert sorted(ids((await depute(*command, "--json")).json["retried"])) == sorted(retries)


async def test_a_retry_by_id_tells_of_a_refusal_by_its_exit_code(served, depute):
    first, second = await failures(served, "named", 2)

    assert (await depute("retry", first, "att_none")).refused(3, "att_none")
    assert (await depute("retry", first, "--from-step", "none")).refused(2, "none")
    assert (await depute("retry", "-s", "named", "--version", "9", "--dry-run")).code == 3
    assert (await depute("retry", first, first)).row(first).startswith(f"{first} is retried as att_")
    assert (await depute("retry", first)).refused(4, "already retried")
    both = await depute("retry", first, second)
    assert (both.code, both.out.splitlines()[-1]) == (4, "1 attempt retried, 1 skipped.")
    assert "Retried by" in (await depute("show", first)).out


async def test_cancel_takes_the_open_attempts_that_its_filters_find(served, depute):
    session, options = served.app.session("tenants"), {"metadata": {"tenant": "acme"}}
    done = await ended(await session.delegate("echo", 1, **options))
    doomed = await session.delegate("echo", 1, delay=600, **options)
    spared = await session.delegate("echo", 1, delay=600)

    dry = await depute("cancel", "-s", "tenants", "--dry-run")
    assert dry.out.splitlines()[-1] == "2 attempts would be cancelled, 0 skipped."
    assert not (await doomed.record()).is_terminal
    real = await depute("cancel", "-s", "tenants", "--meta", "tenant=acme", "--reason", "left")

    assert real.out == f"{doomed.id} is cancelled.\n1 attempt cancelled, 0 skipped.\n"
    assert (await doomed.record()).cancellation_reason == "left"
    assert not (await spared.record()).is_terminal
    ended_ones = (await depute("cancel", "--meta", "tenant=acme", "--status", "completed", "--json")).json
    assert ended_ones["skipped"] == [{"attempt_id": done.attempt_id, "reason": "it was already completed"}]


async def test_a_selection_past_the_limit_changes_nothing(served, depute, monkeypatch):
    monkeypatch.setattr(selections, "MAX_SELECTED", 2)
    await served.app.session("many").delegate_many("echo", [1, 2, 3], delay=600)

    assert (await depute("cancel", "-s", "many", "--name", "echo")).refused(4, "more than 2 attempts")
    assert await served.inspector.search(session_id="many", status="open").count() == 3


async def test_wake_gives_suppressed_results_to_a_continuation(served, depute):
    attempt = await served.app.session("asleep", profile="broken").delegate("echo", 1)

    async def suppressor():
        return (await attempt.record()).automatic_continuation_suppressed_by_run_id

    first = await until(suppressor, "the suppression")
    assert (await depute("wake", "nobody")).refused(3, "no attempts")
    assert (await depute("wake", "asleep")).code == 0

    async def was_tried_again():
        return await suppressor() not in (None, first)

    await until(was_tried_again, "another continuation")
