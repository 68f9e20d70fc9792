import asyncio

from depute import Context, Depute


async def test_claims_grow_while_a_backlog_waits_behind_a_slow_store(monkeypatch):
    app, sizes = Depute(), []

    @app.subagent()
    async def job(ctx: Context, number: int) -> int:
        return number

    async with app.local():
        store, session = app._runtime.store, app.session("chat")
        claim = store.claim

        async def slow_claim(**args):
            await asyncio.sleep(0.21)  # longer than a Celery task goes on claiming
            claims = await claim(**args)
            sizes.append(len(claims))
            return claims

        monkeypatch.setattr(store, "claim", slow_claim)
        await session.wait(await session.delegate_many(job, range(200)))
    assert max(sizes) > 1
