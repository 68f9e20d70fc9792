"""Asking a person, and answering. A signal is waited for in the same way."""

import math
import time
from functools import partial
from typing import Any

from depute.records.errors import InvalidInput
from depute.records.names import check_seconds, check_text, new_id
from depute.records.schemas import encode_by_schema
from depute.records.values import ANY, JSON, codec_for, fingerprint
from depute.records.watching import Question
from depute.tasks.core.runtime import Runtime
from depute.tasks.core.waiting import wait_until
from depute.tasks.engine.owner import Owner
from depute.tasks.journal.calls import Call
from depute.tasks.journal.entries import Refusal, Value
from depute.tasks.journal.journal import Effect

_AGAIN = "/#again"


async def ask(owner: Owner, text: str, answer_type: Any, data: object, timeout: float | None, key: str | None) -> Any:
    settings, codec = owner.runtime.settings, codec_for(answer_type)
    check_text("the question", text, settings.max_message_bytes, "max_message_bytes")
    check_seconds("timeout", timeout)
    asked = {"text": text, "data": data, "schema": codec.schema()}
    body = JSON.encode("the question's data", asked, settings)
    identity = owner.identify("ask", [text, data], key)

    async def until_valid(call: Call[Any]) -> Any:
        asking, wording = identity, body
        while True:
            answer = await until_answered(owner, asking, wording, timeout)
            try:
                return codec.decode("the last answer", answer)
            except InvalidInput as error:  # the answerer has only the schema, which cannot hold every rule of a type
                wording = JSON.encode("the question's data", asked | {"text": f"{text} ({error})"}, settings)
                asking += _AGAIN

    return await owner.call(identity, until_valid, undo=partial(_withdraw, owner))


async def _withdraw(owner: Owner, call: Call[Any]) -> None:
    """The question may have been opened by a write whose reply never came."""
    asking, journal = call.identity, owner.journal
    while isinstance(entry := journal.entries.get(asking), Value) and "answer" in entry.parsed():
        asking += _AGAIN
    if not isinstance(entry, Refusal):
        journal.drop(asking)
        await call.write(owner.store.withdraw_question, identity=asking)


async def until_answered(
    owner: Owner, identity: str, body: str | None, timeout: float | None, signal: str | None = None
) -> str:
    journal = owner.journal
    while True:
        expires_at = None if timeout is None else owner.lease.store_time(time.monotonic() + timeout)
        opening = Effect(
            partial(owner.store.ask, question_id=new_id("ask"), body=body, expires_at=expires_at, signal=signal)
        )
        asked = await journal.value(identity, opening)
        if "answer" in asked:
            return str(asked["answer"])
        question = await _await_answer(owner, asked["id"], asked.get("expires_at"), signal)
        if question["state"] == "answered":
            # A run's journal outlasts the occurrence that asked, and its questions.
            await journal.record(identity, Value.of(asked | {"answer": question["answer"]}), replace=True)
        elif question["state"] == "expired":
            missed = f"no signal {signal!r} came" if signal else f"question {asked['id']} got no answer"
            error = TimeoutError(f"{missed} within {timeout} s")
            await journal.record(identity, Refusal.of(error), replace=True)
        else:  # it was withdrawn with an earlier occurrence of this run, or by another call with its key
            await journal.forget([identity])


async def _await_answer(owner: Owner, question_id: str, expires_at: int | None, signal: str | None) -> dict[str, str]:
    store, lease = owner.store, owner.lease
    deadline = math.inf if expires_at is None else lease.monotonic(expires_at)
    read = partial(store.await_answer, question_id=question_id, process=store.process_id)

    async def closed(heard: set[str]) -> dict[str, str] | None:
        if (question := await lease.write(read))["state"] != "open":
            return question
        wait.block(question=question_id)
        return None

    async with owner.activity.wait(owner.scope, "signal" if signal else "question", deadline) as wait:
        wait.detail = signal
        return await wait_until(store, [question_id], closed, deadline) or await lease.write(read, expire=True)


async def answer(runtime: Runtime, question: Question, value: object, by: str | None) -> None:
    text = encode_by_schema("the answer", value, question.schema, await runtime.store.fresh_settings())
    by = None if by is None else runtime.check_id("by", by)
    digest = fingerprint(ANY.decode("the answer", text))
    await runtime.store.answer(question_id=question.id, answer=text, digest=digest, by=by)
