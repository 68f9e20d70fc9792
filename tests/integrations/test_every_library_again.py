"""Running any library's agent again: in a retry, in a check before a deploy, and from an export."""

import pytest

from depute import AttemptFailed
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.replay.checking import Check
from depute.testing import replay, run
from tests.integrations.libraries import LIBRARIES, declare
from tests.integrations.model_server import Refuse, call
from tests.support.waiting import PATIENCE, until

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.parametrize("library", LIBRARIES),
    pytest.mark.filterwarnings("ignore:can_use_tool will not be invoked"),
]


def look_ups(tmp_path):
    return (tmp_path / "marks").read_text().count("look up")


async def test_a_retry_goes_on_from_the_call_that_failed(app, models, library, tmp_path):
    agent, is_broken = declare(library, app, "agent"), [True]

    def script(request):
        return [call("look_up", topic="a")] if not request.replies else Refuse(401) if is_broken else "Done."

    models.scripts["m"] = script
    async with app.local():
        attempt = await app.session("s").delegate(agent, "go")
        with pytest.raises(AttemptFailed):
            await attempt.result(PATIENCE)
        is_broken.clear()
        retry = await attempt.retry()
        assert await retry.result(PATIENCE) == "Done."
        assert [(await one.record()).usage.tokens for one in (attempt, retry)] == [10, 10]
    assert [len(request.replies) for request in models.requests] == [0, 1, 1] and look_ups(tmp_path) == 1


async def test_a_check_and_a_replay_call_no_model_and_no_tool(app, models, library, tmp_path):
    agent, released = declare(library, app, "agent"), []

    def script(request):
        models.hold(lambda: released or not request.replies)
        return "Done." if request.replies else [call("look_up", topic="slow")]

    models.scripts["m"] = script
    async with app.local():
        attempt = await app.session("s").delegate(agent, "go")
        await until(lambda: (tmp_path / "marks").exists())
        reports, in_tool = [await Check(unwrap(app), PATIENCE).run(None)], await attempt.export()
        (tmp_path / "marks.slow").touch()
        await until(lambda: len(models.requests) == 2)
        reports.append(await Check(unwrap(app), PATIENCE).run(None))
        in_model = await attempt.export()
        released.append(True)
        await attempt.result(PATIENCE)
        ended = await attempt.export()

    assert [report.findings for report in reports] == [[], []]
    assert (await replay(app, in_tool)).stopped_at and (await replay(app, in_model)).stopped_at
    assert (await replay(app, ended)).output == "Done."
    assert (len(models.requests), look_ups(tmp_path)) == (2, 1)


async def test_it_passes_a_trial_which_runs_it_twice(app, models, library, tmp_path):
    models.scripts["m"] = lambda request: "Done." if request.replies else [call("look_up", topic="a")]

    assert await run(declare(library, app, "agent"), "go") == "Done."
    assert (len(models.requests), look_ups(tmp_path)) == (2, 1)
