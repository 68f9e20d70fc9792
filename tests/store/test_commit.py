import pytest

from depute import AttemptFailed, Conflict, ResultExpired
from depute.records.outcomes import result_digest
from tests.support.engine import DAY

SMALL = {"inline_result_bytes": 10, "max_artifact_bytes": 100, "artifact_quota_bytes": 250}


@pytest.mark.parametrize(
    ("value", "text", "content_type"),
    [
        ("héllo", "héllo", "text/plain"),
        ("", "", "text/plain"),
        ({"a": [1]}, '{"a":[1]}', "application/json"),
        (None, None, None),
    ],
)
async def test_a_string_is_stored_as_itself_and_any_other_value_as_its_json(engine, value, text, content_type):
    record = await (await engine.finished(value)).record()
    assert record.result_ref.model_dump(exclude={"error", "artifact_ref"}) == {
        "content": text,
        "content_type": content_type,
        "digest": result_digest(text),
        "size_bytes": len((text or "").encode()),
    }
    assert (record.termination, record.retention_status, record.owner_lease) == ("completed", "inline", None)


async def test_a_commit_repeats_harmlessly_even_after_delivery_and_expiry_and_no_other_is_taken(engine):
    attempt, owner = await engine.start()
    await owner.succeed("hello")
    fingerprint = (await attempt.record()).fingerprint

    for move_on in (attempt.record, attempt.result, lambda: engine.expire(after=2 * DAY)):
        await move_on()
        before = engine.snapshot()
        assert await owner.succeed("hello") == "completed"
        assert engine.snapshot() == before
        for other in (owner.fail, owner.succeed):
            with engine.refuses(Conflict, "already committed"):
                await other()
    record = await attempt.record()
    assert (record.retention_status, record.fingerprint) == ("expired", fingerprint)


async def test_the_same_result_from_an_earlier_owner_is_another_commit(engine):
    _, stale = await engine.start()
    await engine.lapse()
    await (await engine.dequeue()).succeed("same")
    with engine.refuses(Conflict):
        await stale.succeed("same")


async def test_a_result_just_past_the_inline_limit_is_an_artifact_with_a_preview(make_engine):
    engine = await make_engine(**SMALL)
    inline, attempt = await engine.finished("é" * 5), await engine.finished("a" + "é" * 5)
    record = await attempt.record()

    assert (await inline.record()).retention_status == "inline"
    assert (record.retention_status, record.result_ref.content) == ("artifact", "aéééé")
    assert record.result_ref.artifact_ref.model_dump() == {
        "namespace_id": record.namespace_id,
        "attempt_id": attempt.id,
        "digest": result_digest("aééééé"),
        "size_bytes": 11,
        "created_at": record.terminal_at,
        "expires_at": record.retention_expires_at,
    }
    assert await attempt.result() == "aééééé"


async def test_a_result_past_the_limit_of_one_artifact_fails_with_its_preview_and_is_not_retried(make_engine):
    engine = await make_engine(**SMALL)
    assert await (await engine.finished("x" * 100)).result() == "x" * 100
    attempt, owner = await engine.start(definition=engine.declare("retried", retries=3))

    assert [await owner.succeed("x" * 101) for _ in range(2)] == ["failed", "failed"]
    with pytest.raises(AttemptFailed, match=r"artifact_quota.*max_artifact_bytes") as failure:
        await attempt.result()
    assert failure.value.record.result_ref.content == "x" * 10
    assert await engine.artifact_bytes() == 100


async def test_the_namespace_quota_is_exact_and_expiry_frees_it(make_engine):
    engine = await make_engine(**SMALL)

    async def category(size):
        return (await (await engine.finished("x" * size)).record()).failure_category

    assert [await category(size) for size in (100, 100, 51, 50, 11)] == [
        None,
        None,
        "artifact_quota",
        None,
        "artifact_quota",
    ]
    await engine.expire(after=8 * DAY)
    assert await engine.artifact_bytes() == 0
    assert await category(100) is None


async def test_a_repeated_commit_is_charged_to_the_quota_once(make_engine):
    engine = await make_engine(**SMALL)
    _, owner = await engine.start()
    await owner.succeed("x" * 50)
    await owner.succeed("x" * 50)
    assert await engine.artifact_bytes() == 50


async def test_a_parent_that_is_cancelled_while_its_result_waits_for_children_gives_the_artifact_up(make_engine):
    engine = await make_engine(**SMALL)
    parent, owner = await engine.start()
    await owner.ctx.delegate(engine.job)
    assert await owner.succeed("x" * 50) == "waiting"
    await parent.cancel()
    assert (await parent.record()).result_ref.content is None
    assert await engine.artifact_bytes() == 0


@pytest.mark.parametrize("damage", [b"y" * 50, b"\xff" * 50], ids=["other text", "no text"])
async def test_a_damaged_artifact_is_never_returned_and_keeps_no_turn_from_other_results(make_engine, damage):
    engine = await make_engine(**SMALL)
    damaged, _ = await engine.finished("x" * 50), await engine.finished("fine")
    engine.client.set(f"{engine.prefix}artifact:{damaged.id}", damage)

    async with engine.session.turn() as turn:
        assert [(result.expired, result.output) for result in turn.results] == [(True, None), (False, "fine")]
    with pytest.raises(ResultExpired, match="damaged"):
        await damaged.result()
