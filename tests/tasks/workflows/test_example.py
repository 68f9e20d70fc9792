import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from depute import Depute
from depute.tasks.core.unwrapping import unwrap
from tests.support.fleet import ROOT
from tests.support.waiting import until


@pytest.mark.heavy
async def test_the_refund_waits_for_approval_and_pays_once_on_the_shops_own_celery_app(fleet, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "examples"))
    monkeypatch.setenv("DEPUTE_REDIS_URL", fleet.redis.url)
    monkeypatch.setenv("CELERY_BROKER_URL", fleet.redis.url.replace("unix", "redis+socket"))
    worker = fleet.spawn("-m", "celery", "-A", "refund:celery", "worker", "-c", "1", "--without-mingle")
    app = Depute()

    async def refund(order, typed):
        argv = [sys.executable, ROOT / "examples/refund.py", order]
        done = await asyncio.to_thread(subprocess.run, argv, input=typed, text=True, capture_output=True, timeout=90)
        assert done.returncode == 0, done.stderr
        return done.stdout

    try:
        assert await refund("order-7", "y\n") == "Refund $250.00 for order-7? [y/n] Refunded as payment 1.\n"
        assert await refund("order-7", "") == "Refunded as payment 1.\n"
        declined = await app.session("s").start("refund", {"order": "order-7"})
        await app.session("s").answer((await until(app.questions))[0].id, False)
        await declined.result(60)

        assert (await declined.status()).nodes["pay"] == "skipped"
        await until(lambda: "on its way" in (log := worker.log.read_text()) and "cannot refund" in log, "both emails")
        with closing(sqlite3.connect(fleet.folder / "payments.sqlite")) as provider:
            assert provider.execute("SELECT order_id, cents FROM payments").fetchall() == [("order-7", 25_000)]
    finally:
        unwrap(app).link.close()
