"""An operator's overrides of named limits."""

from functools import partial

import pytest

from depute import LimitExceeded
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.allowances import allowances, override
from tests.support.limits import Calls, allowance, at_noon, is_held, later, tokens
from tests.support.rig import UNLOAD, failure
from tests.support.waiting import PATIENCE


async def test_an_override_applies_to_waiters_at_once_for_one_tenant_or_all(rig):
    rig.app.limit("tenant", tokens="100/d", per="tenant")
    calls, runtime = Calls(rig), unwrap(rig.app)
    await rig.start(unload_seconds=UNLOAD)
    await at_noon(rig)
    waiters = {}
    for tenant in ("a=b", "c", "d"):
        await calls.finish("first", "tenant", tenant, **tokens(100))
        waiters[tenant] = await is_held(await calls.start(tenant, "tenant", tenant, **tokens(50)), "tenant")

    await override(runtime, "tenant", "a=b", {"tokens": "150/d"})
    await waiters["a=b"].result()
    await override(runtime, "tenant", "c", {"tokens": "49/d"})
    assert (await failure(waiters["c"])).error_type == "LimitExceeded"
    assert (await allowance(rig, "tenant", "d")).waiting == 1
    await override(runtime, "tenant", None, {"tokens": "500/d"})
    await waiters["d"].result()

    assert [one.tokens.allowed async for one in allowances(runtime)] == ["500/d", "150/d", "49/d", "500/d"]
    for tenant in (None, "a=b", "c"):
        await override(runtime, "tenant", tenant, None)
    await later(rig, 86_400)
    assert [(one.tokens.allowed, one.is_overridden) async for one in allowances(runtime)] == [("100/d", False)]


@pytest.mark.parametrize("rule", ["100000/m", "2000/h", "1000/s", "500/h"])
async def test_an_override_changes_what_is_allowed_and_not_what_is_used(rig, rule):
    rig.app.limit("api", tokens="1000/h")
    calls = Calls(rig)
    await rig.start()
    await calls.finish("first", "api", **tokens(1000, 1000))
    waiter = await is_held(await calls.start("second", "api", **tokens(500, 500)), "api")

    await override(unwrap(rig.app), "api", None, {"tokens": rule})

    assert (await allowance(rig, "api")).tokens.used <= 1500
    if rule == "500/h":
        await later(rig, 3601)
        assert 400 < (await allowance(rig, "api")).tokens.used <= 500 and "second" not in rig.marks
        await later(rig, 3601)
    await waiter.result(PATIENCE)


async def test_a_namespace_has_at_most_10_000_overrides(engine):
    engine.app.limit("tenant", concurrency=1, per="tenant")
    await engine.store.register(definitions=[], limits=engine.runtime.limit_rules)
    others = {f"#tenant={number}": '{"concurrency":2}' for number in range(9_999)}
    engine.client.hset(f"{engine.prefix}limits-overridden", mapping=others)
    change = partial(override, engine.runtime, "tenant")

    await change("last", {"concurrency": 2})
    for tenant in ("one more", None):
        with engine.refuses(LimitExceeded, match="there may be 10000 overrides"):
            await change(tenant, {"concurrency": 2})

    await change("last", {"concurrency": 3})
    await change("last", None)
    await change("one more", {"concurrency": 2})
    assert engine.client.hlen(f"{engine.prefix}limits-overridden") == 10_000
