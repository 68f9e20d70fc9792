"""Asking a person, and answering."""

import math
import time
from functools import partial
from typing import Any

from pydantic_core import to_json

from depute.records.errors import InvalidInput
from depute.records.names import check_seconds, check_text, mint
from depute.records.values import ANY, check_schema, codec_for, fingerprint
from depute.records.watching import Question
from depute.tasks.core.runtime import Runtime
from depute.tasks.delivery.inbox import slow_timer
from depute.tasks.engine.owner import Run
from depute.tasks.journal.journal import value_entry


async def ask(run: Run, text: str, answer_type: Any, data: object, timeout: float | None, key: str | None) -> Any:
    settings, codec = run.runtime.settings, codec_for(answer_type)
    check_text("the question", text, settings.max_message_bytes, "max_message_bytes")
    check_seconds("timeout", timeout)
    asked = {"text": text, "data": data, "schema": codec.schema()}
    body = ANY.encode("the question's data", asked, settings)
    identity = run.identify("ask", [text, data], key)
    while True:
        answer = await _until_answered(run, identity, body, timeout)
        try:
            return codec.decode("the last answer", answer)
        except InvalidInput as error:  # the answerer has only the schema, which cannot hold every rule of a type
            body = ANY.encode("the question's data", asked | {"text": f"{text} ({error})"}, settings)
            identity += "/#again"


async def _until_answered(run: Run, identity: str, body: str, timeout: float | None) -> str:
    store, lease = run.store, run.lease
    while True:
        expires_at = None if timeout is None else lease.store_time(time.monotonic() + timeout)
        opening = partial(store.ask, identity=identity, question_id=mint("ask"), body=body, expires_at=expires_at)
        asked = (await run.journal.once(identity, partial(lease.write, opening)))["value"]
        if "answer" in asked:
            return str(asked["answer"])
        question = await _await_answer(run, asked["id"], asked.get("expires_at"))
        if question["state"] == "answered":
            # A run's journal outlasts the occurrence that asked, and its questions.
            await run.journal.write(identity, value_entry(to_json(asked | {"answer": question["answer"]}).decode()))
            return question["answer"]
        if question["state"] == "expired":
            error = TimeoutError(f"question {asked['id']} got no answer within {timeout} s")
            await run.journal.refuse(identity, error)
            raise error
        await run.journal.forget([identity])  # it was withdrawn with an earlier occurrence of this run


async def _await_answer(run: Run, question_id: str, expires_at: int | None) -> dict[str, str]:
    store, lease = run.store, run.lease
    deadline = math.inf if expires_at is None else lease.monotonic(expires_at)
    async with run.activity.wait(run.scope, "question", deadline) as wait:
        with store.signals.listen([question_id]) as listener:
            while True:
                left = deadline - time.monotonic()
                question = await lease.write(
                    store.await_answer, question_id=question_id, host=store.host, expire=left <= 0
                )
                if question["state"] != "open":
                    return question
                wait.block(question=question_id)
                await listener.next(min(left, slow_timer(store)))


async def answer(runtime: Runtime, question: Question, value: object, by: str | None) -> None:
    text = ANY.encode("the answer", value, runtime.settings)
    check_schema("the answer", text, question.schema)
    by = None if by is None else runtime.check_id("by", by)
    digest = fingerprint(ANY.decode("the answer", text))
    await runtime.store.answer(question_id=question.id, answer=text, digest=digest, by=by)
