from depute import Depute, StoreUnavailable


async def test_an_owner_that_delegates_by_a_published_name_rides_out_an_outage(engine, monkeypatch):
    await engine.publish(Depute().subagent(name="elsewhere")(lambda ctx: None))
    _, owner = await engine.start()
    call, refusals = engine.store.call, [StoreUnavailable("down")]

    async def flaky(name, args):
        if refusals:
            raise refusals.pop()
        return await call(name, args)

    monkeypatch.setattr(engine.store, "call", flaky)
    child = await owner.ctx.delegate("elsewhere")

    assert (await child.record()).subagent_name == "elsewhere"
