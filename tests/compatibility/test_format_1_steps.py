"""Journals of the first release that hold failed, denied and concurrent steps replay as they did."""

import time
from collections import Counter

import pytest

from depute import AttemptFailed
from tests.compatibility import dumps
from tests.support.waiting import PATIENCE, until_record

HEADER, ROWS = dumps.read(dumps.FORMAT_1_STEPS)
IDS = HEADER["ids"]
HOUR = 3_600_000
RESULTS = {
    "failed_step": ["ConnectionResetError", "step 'fetch' failed: ConnectionResetError: no route", "not found", 3],
    "retried_step": "fetched",
    "suspended": ["slow", "quick", ["before the sleep", "after the sleep"], "green", "late"],
    "killed": ["after inner", "finished"],
    "with_tools": [True, True],
    "aliased": True,  # its stored input is {"dryRun": true}
}


async def test_all_of_it_is_finished_and_nothing_journaled_runs_again(fleet):
    dumps.load(fleet.redis.url, ROWS)
    fleet.monkeypatch.setenv("FIXTURE_CLOCK_SHIFT", str(HEADER["written_at"] + HOUR - round(time.time() * 1000)))
    app = fleet.load("format_1_steps").app
    await fleet.worker()
    (question,) = await app.questions()
    await app.session("chat").answer(question.id, "green")

    assert {name: await app.attempt(IDS[name]).result(PATIENCE) for name in RESULTS} == RESULTS
    for denied in (app.attempt(IDS["denied_step"]), app.workflow_run(IDS["run"])):
        with pytest.raises(AttemptFailed) as caught:
            await denied.result(PATIENCE)
        assert caught.value.record.failure_category == "denied"
    await until_record(app.attempt(IDS["continuing"]), delivery_status="delivered")
    assert await app.session("continuing").transcript() == ["drafted in a step", ["asked in the turn"]]
    assert Counter(text for text, _ in fleet.marks()) == Counter(["second try", "after the sleep", "after inner"])
