"""A thread cannot be stopped, so what it does after a cancel or a timeout must not be done again unasked."""

import asyncio
import threading
from functools import partial

import pytest

from depute import AttemptCancelled, Budget, Conflict
from depute.tasks.core.unwrapping import unwrap
from tests.support.waiting import PATIENCE, until
from tests.tasks.workflows.conftest import Lab, failure, resumed

FORMS = ["a blocking node", "a blocking step of a blocking node", "a blocking step of an async node", "a fan-out"]


class Payment:
    def __init__(self, lab):
        self.lab, self.gate, self.began, self.made = lab, threading.Event(), 0, 0

    def pay(self) -> dict:
        self.began += 1
        self.gate.wait(PATIENCE)
        self.made += 1
        return {"log": ["pay"]}

    def declare(self, form):
        async def in_async(ctx, state):
            return await ctx.step("pay", self.pay)

        function = {
            "a blocking step of a blocking node": lambda ctx, state: ctx.step("pay", self.pay),
            "a blocking step of an async node": in_async,
        }.get(form, lambda ctx, state, *item: self.pay())
        each = {"each": lambda state: [1]} if form == "a fan-out" else {}
        self.lab.flow.node(name="pay", **each)(function)
        self.lab.add("receipt", after="pay")

    async def until_heard(self):
        """Returns once the worker knows of the cancel."""
        leases = unwrap(self.lab.app).link.leases.by_token
        await until(lambda: any(lease.is_stopping for lease in list(leases.values())), "the news of the cancel")


@pytest.mark.parametrize("form", FORMS)
async def test_a_cancelled_node_is_running_until_its_thread_ends_and_a_resume_keeps_its_result(form):
    lab = Lab(cancel_grace_seconds=600)
    payment = Payment(lab)
    payment.declare(form)

    async with lab.app.local():
        run = await lab.start()
        await until(lambda: payment.began)
        await run.cancel()
        await payment.until_heard()
        status = await run.status()
        assert (status.lifecycle, status.nodes["pay"]) == ("cancelling", "running")
        with pytest.raises(Conflict, match="under way"):
            await run.resume()

        payment.gate.set()
        assert isinstance(await failure(run), AttemptCancelled)
        assert ((await run.status()).uncertain, lab.calls["receipt"]) == ([], 0)
        assert (await resumed(run)).log == ["pay", "receipt"]
    assert payment.made == 1


@pytest.mark.parametrize("form", FORMS)
async def test_a_node_that_outlasts_the_grace_period_is_uncertain_and_its_sibling_that_stopped_is_not(form):
    lab = Lab(cancel_grace_seconds=600)
    payment = Payment(lab)
    payment.declare(form)

    @lab.flow.node()
    async def sibling(ctx, state):
        lab.calls["sibling"] += 1
        if lab.calls["sibling"] == 1:
            await asyncio.Event().wait()

    async def has_stopped():
        return (await run.status()).nodes["sibling"] == "cancellation"

    async with lab.app.local():
        run = await lab.start()
        await until(lambda: payment.began and lab.calls["sibling"])
        await run.cancel()
        await until(has_stopped)
        await lab.fire(f"grace:{(await run.status()).attempt_id}")
        await failure(run)

        assert (await run.status()).uncertain == ["pay"]
        with pytest.raises(Conflict, match="recover_uncertain"):
            await run.resume()
        assert payment.began == 1
        payment.gate.set()
        assert (await resumed(run, recover_uncertain=True)).log == ["pay", "receipt"]


async def test_at_a_runs_timeout_a_blocking_node_is_uncertain_and_an_async_one_is_not(lab):
    payment = Payment(lab)
    payment.declare("a blocking node")

    @lab.flow.node()
    async def sibling(ctx, state):
        await asyncio.Event().wait()

    async with lab.app.local():
        run = await lab.start(timeout=600)
        await until(lambda: payment.began)
        await lab.fire(f"deadline:{(await run.status()).attempt_id}")

        assert (await failure(run)).record.failure_category == "timeout"
        assert (await run.status()).uncertain == ["pay"]
        payment.gate.set()


@pytest.mark.parametrize("each", [None, lambda state: [1]], ids=["alone", "a fan-out"])
async def test_a_blocking_node_that_outlasts_its_own_timeout_is_not_run_again_unasked(lab, each):
    payment = Payment(lab)
    lab.flow.node(name="pay", timeout=0.05, each=each)(lambda ctx, state, *item: payment.pay())

    @lab.flow.node(timeout=0.05)
    async def sibling(ctx, state):
        await asyncio.Event().wait()

    async with lab.app.local():
        run, _ = await lab.fail()

        assert (await run.status()).uncertain == ["pay"]
        with pytest.raises(Conflict, match="recover_uncertain"):
            await run.resume()
        await run.resume(recover_uncertain=True)
        await until(lambda: payment.began == 2)
        payment.gate.set()


async def test_a_timeout_that_was_allowed_leaves_no_doubt_once_its_wave_has_committed(lab):
    payment = Payment(lab)
    lab.flow.node(name="pay", timeout=0.05, allow_failure=True)(lambda ctx, state: payment.pay())
    lab.add("receipt", after="pay")
    lab.broken.add("receipt")

    async with lab.app.local():
        run, _ = await lab.fail()
        lab.broken.clear()

        assert (await resumed(run)).log == ["receipt"]
        payment.gate.set()


async def test_when_a_sibling_spends_the_budget_a_blocking_node_is_uncertain(lab):
    payment = Payment(lab)
    payment.declare("a blocking node")

    @lab.flow.node()
    async def spender(ctx, state):
        await until(lambda: payment.began)
        await ctx.spend(tokens=11)

    async with lab.app.local():
        run = await lab.start(budget=Budget(tokens=10))

        assert (await failure(run)).record.failure_category == "budget"
        assert (await run.status()).uncertain == ["pay"]
        payment.gate.set()


@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside another"])
async def test_the_retry_of_a_cancelled_subagent_keeps_what_its_blocking_step_came_to(beside):
    lab = Lab(cancel_grace_seconds=600)
    lab.add("unused")
    payment = Payment(lab)

    async def wait_for_payment():
        await until(lambda: payment.made)

    @lab.app.subagent()
    async def buyer(ctx) -> None:
        paying = ctx.step("pay", payment.pay)
        waiting = partial(ctx.step, "wait", wait_for_payment)
        await (asyncio.gather(paying, waiting()) if beside else paying)
        lab.calls["receipt"] += 1

    async with lab.app.local():
        attempt = await lab.session.delegate(buyer)
        await until(lambda: payment.began)
        await attempt.cancel()
        await payment.until_heard()
        await attempt.record()  # time for the function to end, if it does not wait
        payment.gate.set()
        assert isinstance(await failure(attempt), AttemptCancelled)
        assert lab.calls["receipt"] == 0

        await (await attempt.retry()).result(PATIENCE)
    assert (payment.made, lab.calls["receipt"]) == (1, 1)


async def test_a_blocking_node_that_raises_after_the_cancel_is_not_tried_again():
    lab = Lab(cancel_grace_seconds=600)
    payment = Payment(lab)

    @lab.flow.node(retries=3)
    def pay(ctx, state):
        raise RuntimeError(payment.pay())

    async with lab.app.local():
        run = await lab.start()
        await until(lambda: payment.began)
        await run.cancel()
        await payment.until_heard()
        payment.gate.set()

        assert isinstance(await failure(run), AttemptCancelled)
    assert payment.began == 1
