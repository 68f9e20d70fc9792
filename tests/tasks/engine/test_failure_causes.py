from depute.records.outcomes import Outcome
from depute.tasks.engine import failures
from depute.tasks.engine.failures import Failures
from tests.support.engine import DAY


async def listed(search, limit):
    page = await search.page(None, limit)
    records, total = list(page.records), page.total
    while page.next:
        records += (page := await search.page(page.next, limit)).records
    assert total == len(records)
    return records


async def test_pages_and_causes_miss_none_of_the_failures_of_one_millisecond(engine, monkeypatch):
    monkeypatch.setattr(failures, "_SHARE", 7)
    late = await engine.session.delegate_many(engine.job, range(120), timeout=1)
    for _ in range(3):  # each of these scripts fails 50 at one time
        await engine.timers(after=2)
    last, owner = await engine.start()
    await owner.fail()
    search = Failures(engine.runtime, "job")

    records = await listed(search, 7)

    assert sorted(one.attempt_id for one in records) == sorted(one.id for one in [*late, last])
    assert [one.terminal_at for one in records] == sorted((one.terminal_at for one in records), reverse=True)
    assert [(one.error_type, one.count) for one in await search.causes()] == [("TimeoutError", 120), ("ValueError", 1)]
    assert await listed(Failures(engine.runtime, "turn"), 7) == []


async def test_the_index_ends_with_the_records(engine):
    _, owner = await engine.start()
    await owner.fail()

    for _ in range(4):
        await engine.expire(after=40 * DAY)

    assert engine.lasting_keys() == set()


async def test_what_format_1_failed_is_indexed_by_the_sweep_and_what_it_removed_is_dropped(engine, monkeypatch):
    header, key, meta = Outcome.header, f"{engine.prefix}failures:job", f"{engine.prefix}meta"
    monkeypatch.setattr(Outcome, "header", lambda self: {k: v for k, v in header(self).items() if k != "error_type"})
    for number in range(103):
        _, owner = await engine.start()
        await owner.commit(
            Outcome("failed", "error", "execution_error", error=f"{'KeyError' if number else 'OSError'}: a")
        )
    engine.client.delete(key)
    engine.client.hset(meta, "sequence_2", 0)

    await engine.store.sweep_retention()

    causes = await Failures(engine.runtime, "job").causes()
    assert [(one.error_type, one.count) for one in causes] == [("KeyError", 102), ("OSError", 1)]
    index = dict(engine.client.zrange(key, 0, -1, withscores=True))
    await engine.session.delete()
    while engine.client.exists(key):
        await engine.timers()
    engine.client.zadd(key, index)
    for _ in range(5):
        await engine.store.sweep_retention()
    assert not engine.client.exists(key)
