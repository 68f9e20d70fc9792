"""A refund that a person approves and that is paid once, in blocking code on a shop's own Celery app.

From this folder, with Redis running and DEPUTE_REDIS_URL set:

    celery -A refund:celery worker
    python refund.py order-7
"""

import os
import sqlite3
import sys
from contextlib import closing

from celery import Celery
from pydantic import BaseModel

from depute import Depute, SyncContext

REDIS_URL = os.environ.get("DEPUTE_REDIS_URL", "redis://localhost:6379/0")
ORDERS = {"order-7": 25_000, "order-8": 900}
APPROVAL_FROM_CENTS = 10_000

celery = Celery("shop", broker=os.environ.get("CELERY_BROKER_URL", REDIS_URL))
app = Depute(REDIS_URL, celery=celery)


@celery.task(name="shop.email_customer")
def email_customer(order: str, text: str) -> None:
    """One of the shop's ordinary tasks, which the same worker runs."""
    print(f"To the customer of {order}: {text}")


def send_payment(order: str, cents: int, idempotency_key: str) -> int:
    """Stands in for a payment provider: a key that it has seen gets the first payment back, and no second one."""
    with closing(sqlite3.connect("payments.sqlite")) as provider, provider:
        provider.execute("CREATE TABLE IF NOT EXISTS payments (key TEXT UNIQUE, order_id TEXT, cents INTEGER)")
        provider.execute("INSERT OR IGNORE INTO payments VALUES (?, ?, ?)", (idempotency_key, order, cents))
        return provider.execute("SELECT rowid FROM payments WHERE key = ?", (idempotency_key,)).fetchone()[0]


class Refund(BaseModel):
    """Refund an order. A large amount waits for a person's approval."""

    order: str
    cents: int = 0
    approved: bool = False
    payment: int | None = None


refund = app.workflow("refund", Refund, exports=["approved", "payment"])


@refund.node()
def look_up(ctx: SyncContext, state: Refund) -> dict:
    return {"cents": ORDERS[state.order]}


@refund.node(after=[look_up])
def approve(ctx: SyncContext, state: Refund) -> dict:
    if state.cents < APPROVAL_FROM_CENTS:
        return {"approved": True}
    # The wait holds no worker slot, and outlasts restarts and deploys.
    return {"approved": ctx.ask(f"Refund ${state.cents / 100:.2f} for {state.order}?")}


@refund.node(after=[approve], when=lambda state, outcomes: state.approved, retries=3)
def pay(ctx: SyncContext, state: Refund) -> dict:
    # A worker can die just after the provider has paid. The node then runs again, with the same key.
    return {"payment": send_payment(state.order, state.cents, ctx.idempotency_key)}


@refund.node(after=[approve, pay])
def notify(ctx: SyncContext, state: Refund) -> None:
    email_customer.delay(state.order, "your refund is on its way" if state.approved else "we cannot refund this order")


def main(order: str) -> None:
    session = app.sync.session(f"refund of {order}")
    # With the key, running this again joins the refund that is under way.
    run = session.start(refund, Refund(order=order), key=order)
    for event in session.events():
        if event.type == "finished":
            break
        for question in session.questions():
            session.answer(question.id, input(f"{question.text} [y/n] ").strip().lower() in ("y", "yes"))
    state = run.result()
    print(f"Refunded as payment {state.payment}." if state.approved else "Declined.")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "order-7")
