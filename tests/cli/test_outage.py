"""A provider is down for a while, and an operator recovers with one command."""

import asyncio
from collections import Counter

from tests.support.waiting import until

COUNT = 200


async def test_a_bulk_retry_pays_only_for_the_failed_step_and_each_parent_hears_of_it_once(fleet, depute):
    app = fleet.load("outage", lease_seconds=10, sweep_seconds=0.2).app
    await asyncio.gather(fleet.worker(), fleet.worker())
    parents = [app.session(f"parent {number}") for number in range(COUNT)]
    failed = [await parent.delegate("report", number) for number, parent in enumerate(parents)]

    async def is_settled():
        counts = [await fleet.inspector.search(status=status).count() for status in ("open", "undelivered", "open")]
        return not any(counts)

    await until(is_settled, "the delivery of every failure")
    assert (await depute("ps", "--error-type", "RateLimitError", "--since", "1h", "--json")).json["count"] == COUNT
    fleet.open_gate("provider")

    outcome = await depute("retry", "--name", "report", "--status", "failed")
    await until(is_settled, "the delivery of every retry")

    assert (outcome.code, outcome.out.splitlines()[-1]) == (0, f"{COUNT} attempts retried, 0 skipped.")
    for number, (parent, old) in enumerate(zip(parents, failed, strict=True)):
        retry = app.attempt((await old.record()).retried_by)
        assert await retry.result(0) == [f"search {number}", f"write {number}", f"publish {number}"]
        assert await parent.transcript() == [[old.id, "failed"], [retry.id, "completed"]]
    calls = Counter(text.split()[0] for text, _ in fleet.marks())
    assert calls == {"search": COUNT, "write": COUNT, "publish": 2 * COUNT}

    again = await depute("retry", "--name", "report", "--status", "failed")
    assert (again.code, again.out.splitlines()[-1]) == (0, f"0 attempts retried, {COUNT} skipped.")
    assert f"{COUNT - 10} more are skipped" in again.out

    await parents[0].delegate("report", -1)
    await until(parents[0].questions)
    check = ("-m", "depute", "-A", fleet.target, "check", "--name", "report")
    same, renamed = fleet.spawn(*check), fleet.spawn(*check, NAME_OF_write="draft")
    assert (await fleet.until_exited(same), await fleet.until_exited(renamed)) == (0, 1)
    assert "the step 'write'" in renamed.log.read_text()
