"""Each limit at its default: at it, just past it and far past it, in a process with capped memory and time.

Two limits take minutes or a gigabyte to reach, and are lowered unless LIMITS_IN_FULL=1. To see each refusal, pass -s.
"""

import asyncio
import gc
import itertools
import os
import resource
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple

import pytest
import redis
from pydantic import BaseModel

from depute import AttemptFailed, Depute, Goto, InvalidInput, LimitExceeded, NotFound, ResultExpired, StepFailed, Sum
from depute.records.settings import DAY, GIB, KIB, MIB, Settings
from depute.tasks.core.unwrapping import unwrap
from tests.support.engine import Engine
from tests.support.fleet import ROOT
from tests.support.following import shown, take
from tests.support.waiting import until

IN_FULL = bool(os.environ.get("LIMITS_IN_FULL"))
MEMORY, SECONDS, SECONDS_TO_REFUSE = 768 * MIB, 1800 if IN_FULL else 240, 30
FAR = 200 * MIB


class Case(NamedTuple):
    setting: str
    default: int
    lowered: int | None
    check: Any


CASES = {}


def limit(setting, default, lowered=None):
    return lambda check: CASES.setdefault(check.__name__, Case(setting, default, None if IN_FULL else lowered, check))


class Lab(Engine):
    """The store with no worker, so that nothing writes but the case. `worker_app` is for cases that need one."""

    def __init__(self, url, case):
        self.url, self.setting, self.n = url, case.setting, case.lowered or case.default
        settings = {case.setting: self.n} if case.lowered else {}
        super().__init__(SimpleNamespace(url=url, client=redis.from_url(url, decode_responses=True)), **settings)
        self.worker_app = Depute(**settings)

    def writes(self):
        return self.client.info("persistence")["rdb_changes_since_last_save"]

    @contextmanager
    def fails(self, error):
        """The block soon raises that error, which names the setting."""
        gc.collect()  # the traceback of the last refusal holds its value
        began = time.monotonic()
        with pytest.raises(error, match=self.setting) as raised:
            yield
        seconds = time.monotonic() - began
        print(f"  {seconds:.3f} s: {raised.value!s:.170}")
        assert seconds < SECONDS_TO_REFUSE

    @contextmanager
    def refuses(self, error=InvalidInput):
        before = self.writes()
        with self.fails(error):
            yield
        assert self.writes() == before

    async def sized(self, call, *far):
        """`call(n)` goes through, and is refused one past that and at each of `far`."""
        for size in (self.n + 1, *far):
            with self.refuses():
                await call(size)
        await call(self.n)

    async def on_command_line(self, data):
        await self.publish(self.job)
        path = Path(os.environ["DEPUTE_WORK_DIR"]).with_name("input")
        if isinstance(data, bytes):
            path.write_bytes(data)
        place = {"DEPUTE_REDIS_URL": self.url, "DEPUTE_NAMESPACE": self.runtime.settings.namespace}
        argv = [sys.executable, "-m", "depute", "delegate", "job", f"@{path if isinstance(data, bytes) else data}"]
        with self.refuses():
            ended = subprocess.run(argv, env=os.environ | place, capture_output=True, text=True)
            path.unlink(missing_ok=True)
            assert (ended.returncode, ended.stderr.count("\n")) == (2, 1), ended.stderr[-2000:]
            raise InvalidInput(ended.stderr.strip())

    async def over_http(self, body):
        import httpx

        from depute.web import create_app

        client = httpx.AsyncClient(transport=httpx.ASGITransport(create_app(self.app)), base_url="http://localhost")
        with self.refuses():
            headers = {"content-type": "application/json"}
            reply = await client.post("/v1/sessions/chat/attempts", content=body, headers=headers)
            assert reply.status_code in (400, 413, 422), reply.text
            raise InvalidInput(reply.text)


class State(BaseModel):
    text: str = ""
    count: Annotated[int, Sum] = 0


def text(size):
    """As JSON it has that many bytes."""
    return "x" * (size - 2)


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def one_node(app, function, **options):
    workflow = app.workflow("flow", State)
    workflow.node(name="only", **options)(function)
    return workflow


async def count(ctx, state, *item):
    return {"count": 1}


@limit("max_id_bytes", 512)
async def an_id_or_a_key(lab):
    async def use(size):
        await lab.app.session("s" * size).delegate(lab.job)

    await lab.sized(use, FAR)
    for option in ("key", "agent_id", "task_id"):
        await lab.sized(lambda size, option=option: lab.session.delegate(lab.job, **{option: "x" * size}))


@limit("max_reason_bytes", KIB)
async def a_reason(lab):
    attempt = await lab.session.delegate(lab.job)
    await lab.sized(lambda size: attempt.cancel("x" * size), FAR)


@limit("max_message_bytes", 16 * KIB)
async def a_steering_message(lab):
    attempt = await lab.session.delegate(lab.job)
    await lab.sized(lambda size: attempt.steer("x" * size), FAR)


@limit("max_messages", 32)
async def queued_steering(lab):
    attempt = await lab.session.delegate(lab.job)
    for _ in range(lab.n):
        await attempt.steer("x" * 16 * KIB)
    with lab.refuses(LimitExceeded):
        await attempt.steer("x")


@limit("max_value_bytes", 8 * MIB)
async def an_input(lab):
    await lab.sized(lambda size: lab.session.delegate(lab.job, text(size)), FAR)
    await lab.on_command_line(b"[" + b"0," * (FAR // 2) + b"0]")
    await lab.on_command_line("/dev/zero")
    await lab.over_http(b'{"name": "job", "input": "' + b"x" * FAR + b'"}')


@limit("max_value_bytes", 8 * MIB)
async def an_input_that_is_small_only_in_memory(lab):
    @lab.app.subagent()
    async def total(ctx, numbers: list[int]): ...

    doubled = ["ha" * 8]
    for _ in range(60):
        doubled = [doubled, doubled]
    for subagent, value in ((lab.job, ["x" * MIB] * 100_000), (lab.job, doubled), (total, range(10**12))):
        with lab.refuses():
            await lab.session.delegate(subagent, value)


@limit("max_value_bytes", 8 * MIB)
async def a_steps_result(lab):
    _, owner = await lab.start()
    assert await owner.ctx.step("fits", text, lab.n) == text(lab.n)
    held = lab.client.info("memory")["used_memory"]
    for size in (lab.n + 1, FAR):
        with lab.fails(StepFailed):
            await owner.ctx.step(str(size), text, size)
    assert lab.client.info("memory")["used_memory"] < held + MIB


@limit("max_value_bytes", 8 * MIB)
async def a_workflows_state(lab):
    def state(size):
        return {"text": "x" * (size - len('{"text":"","count":0}'))}

    idle = one_node(lab.app, count)
    await lab.sized(lambda size: lab.session.start(idle, state(size)), FAR)

    workflow = one_node(lab.worker_app, lambda ctx, given: state(int(given.text)))
    async with lab.worker_app.local():
        session = lab.worker_app.session("chat")
        assert (await (await session.start(workflow, {"text": str(lab.n)})).result()).text == state(lab.n)["text"]
        for size in (lab.n + 1, FAR):
            run = await session.start(workflow, {"text": str(size)})
            with lab.fails(AttemptFailed):
                await run.result()
            assert (await run.checkpoint()).state["text"] == str(size)


@limit("max_json_depth", 64)
async def the_depth_of_json(lab):
    await lab.sized(lambda depth: lab.session.delegate(lab.job, nested(depth)), 100_000)
    deep = b"[" * 100_000 + b"]" * 100_000
    await lab.on_command_line(deep)
    await lab.over_http(b'{"name": "job", "input": ' + deep + b"}")


@limit("inline_result_bytes", 64 * KIB)
async def an_inline_result(lab):
    for size, status in ((lab.n, "inline"), (lab.n + 1, "artifact")):
        attempt = await lab.finished("x" * size)
        assert ((await attempt.record()).retention_status, await attempt.result()) == (status, "x" * size)


async def is_past_quota(lab, size):
    held = await lab.artifact_bytes()
    with lab.fails(AttemptFailed):
        attempt = await lab.finished("x" * size)
        await attempt.result()
    return ((await attempt.record()).failure_category, await lab.artifact_bytes()) == ("artifact_quota", held)


@limit("max_artifact_bytes", 32 * MIB)
async def an_artifact(lab):
    assert await (await lab.finished("x" * lab.n)).result() == "x" * lab.n
    assert await is_past_quota(lab, lab.n + 1)
    assert await is_past_quota(lab, FAR // 2)


@limit("artifact_quota_bytes", GIB, lowered=64 * MIB)
async def the_artifacts_of_a_namespace(lab):
    for _ in range(lab.n // (32 * MIB)):
        await lab.finished("x" * 32 * MIB)
    assert await lab.artifact_bytes() == lab.n
    assert await is_past_quota(lab, 64 * KIB + 1)


@limit("max_open_attempts", 100_000)
async def open_attempts(lab):
    for inputs in (range(lab.n + 1), itertools.count()):
        with lab.refuses(LimitExceeded):
            await lab.session.delegate_many(lab.job, inputs)
    await lab.session.delegate_many(lab.job, range(lab.n))
    with lab.refuses(LimitExceeded):
        await lab.session.delegate(lab.job)


@limit("max_tree_depth", 8)
async def the_depth_of_a_tree(lab):
    parent = lab.session
    for _ in range(lab.n):
        parent = (await lab.start(parent))[1].ctx
    with lab.refuses(LimitExceeded):
        await parent.delegate(lab.job, key="with a key, the refusal is not journaled")


@limit("max_descendants", 5000)
async def descendants(lab):
    _, owner = await lab.start()
    await owner.ctx.delegate_many(lab.job, range(lab.n))
    with lab.refuses(LimitExceeded):
        await owner.ctx.delegate(lab.job, key="with a key, the refusal is not journaled")


@limit("max_continuations", 100)
async def continuations_in_a_row(lab):
    app, turns = lab.worker_app, []
    job = app.subagent(name="job")(lambda ctx: None)

    @app.continuation()
    async def again(turn):
        turns.append((await turn.delegate(job)).id)

    async def is_suppressed():
        return turns and (await app.attempt(turns[-1]).record()).automatic_continuation_suppressed_by_run_id

    async with app.local():
        await app.session("chat").delegate(job)
        await until(is_suppressed)
        assert len(turns) == lab.n


@limit("max_journal_entries", 50_000)
async def journal_entries(lab):
    async def nothing(): ...

    _, owner = await lab.start()
    for first in range(0, lab.n, 500):
        await asyncio.gather(*(owner.ctx.step(str(first + index), nothing) for index in range(500)))
    with lab.refuses(LimitExceeded):
        await owner.ctx.step("one more", nothing)


@limit("max_nodes", 1024)
async def nodes(lab):
    workflow = lab.worker_app.workflow("flow", State)
    for index in range(lab.n):
        workflow.node(name=f"n{index}", after=[f"n{index - 1}"] if index else [])(count)
    with lab.refuses(LimitExceeded):
        workflow.node(name="more")(count)
    async with lab.worker_app.local():
        assert (await (await lab.worker_app.session("chat").start(workflow)).result()).count == lab.n


@limit("max_fan_out", 4096)
async def fan_out(lab):
    items = {"at": range(lab.n), "past": range(lab.n + 1), "endless": itertools.count()}
    workflow = one_node(lab.worker_app, count, each=lambda state: items[state.text])
    async with lab.worker_app.local():
        session = lab.worker_app.session("chat")
        assert (await (await session.start(workflow, {"text": "at"})).result()).count == lab.n
        for name in ("past", "endless"):
            run = await session.start(workflow, {"text": name})
            with lab.fails(AttemptFailed):
                await run.result()
            assert (await run.checkpoint()).state["count"] == 0


@limit("max_waves", 100_000, lowered=1000)
async def waves(lab):
    async def loop(ctx, state):
        return {"count": 1} if state.text and state.count == lab.n - 1 else Goto("only", update={"count": 1})

    workflow = one_node(lab.worker_app, loop)
    async with lab.worker_app.local():
        session = lab.worker_app.session("chat")
        assert (await (await session.start(workflow, {"text": "stops"})).result()).count == lab.n
        endless = await session.start(workflow)
        await session.wait([endless])
        with lab.fails(AttemptFailed):
            await endless.result()
        assert (await endless.checkpoint()).state["count"] == lab.n


@limit("max_history_page", 1000)
async def a_page_of_history(lab):
    async def loop(ctx, state):
        return Goto("only", update={"count": 1}) if state.count < lab.n else None

    workflow = one_node(lab.worker_app, loop)
    async with lab.worker_app.local():
        run = await lab.worker_app.session("chat").start(workflow)
        await run.result()
        await lab.sized(lambda size: run.history(limit=size), 10**18)
        assert len((await run.history(limit=lab.n)).checkpoints) == lab.n


@limit("max_executions", 4096)
async def execution_records(lab):
    record = lab.session.executions.record
    await asyncio.gather(*(record(str(index), execution_token="t") for index in range(lab.n)))
    with lab.refuses(LimitExceeded):
        await record("one more", execution_token="t")


async def kept(lab, execution_id):
    record = await lab.session.executions.get(execution_id)
    return record.retained_bytes, record.output_truncated


@limit("max_output_bytes", MIB)
async def the_output_of_a_record(lab):
    for size, is_truncated in ((lab.n, False), (1, True), (8 * MIB, True)):
        await lab.session.executions.record("shell", execution_token="t", fragment="x" * size)
        size, has_lost_its_head = await kept(lab, "shell")
        assert (lab.n * 7 // 8 <= size <= lab.n, has_lost_its_head) == (True, is_truncated)


@limit("max_session_output_bytes", 16 * MIB)
async def the_output_of_a_session(lab):
    for index in range(lab.n // MIB):
        await lab.session.executions.record(str(index), execution_token="t", fragment="x" * MIB)
    assert await kept(lab, "0") == (MIB, False)
    await lab.session.executions.record("one more", execution_token="t", fragment="x")
    assert await kept(lab, "0") == (MIB - 1, True)


@limit("output_page_bytes", 16 * KIB)
async def a_page_of_output(lab):
    for has_more in (False, True):
        await lab.session.executions.record("shell", execution_token="t", fragment="x" * (1 if has_more else lab.n))
        page = await lab.session.executions.read("shell")
        assert (len(page.text), page.has_more) == (lab.n, has_more)


@limit("slots", 1000)
async def slots(lab):
    app, started, release = lab.worker_app, [], asyncio.Semaphore(0)

    @app.subagent()
    async def hold(ctx, index):
        started.append(index)
        await release.acquire()

    async with app.local():
        *_, last = await app.session("chat").delegate_many(hold, range(lab.n + 1))
        await until(lambda: len(started) >= lab.n)
        assert (await last.record()).waiting_reason == "queued"
        release.release()
        await until(lambda: len(started) > lab.n)


async def happens_on_time(lab, has_happened, sweep):
    """The store's clock is moved to a minute before the time, and to just after it."""
    await sweep(lab.n - 60)
    assert not await has_happened()
    await sweep(61)
    assert await has_happened()


async def raises(error, call):
    try:
        await call
    except error:
        return True
    return False


@limit("retention_seconds", DAY)
async def content_after_delivery(lab):
    attempt = await lab.finished("done")
    await attempt.result()
    await happens_on_time(lab, lambda: raises(ResultExpired, attempt.result()), lab.expire)


@limit("undelivered_retention_seconds", 7 * DAY)
async def undelivered_content(lab):
    observed = lab.app.attempt((await lab.finished("done")).id)
    await happens_on_time(lab, lambda: raises(ResultExpired, observed.result()), lab.expire)


@limit("record_retention_seconds", 7 * DAY)
async def a_bare_record(lab):
    attempt = await lab.finished("done", notify="none")
    await lab.expire(DAY + 1)
    await happens_on_time(lab, lambda: raises(NotFound, attempt.record()), lab.expire)


@limit("session_retention_seconds", 90 * DAY)
async def an_idle_session(lab):
    async def is_empty():
        return not await lab.session.transcript()

    async with lab.session.turn() as turn:
        await turn.append("hello")
    await happens_on_time(lab, is_empty, lab.expire)


@limit("execution_retention_seconds", DAY)
async def a_finished_execution(lab):
    await lab.session.executions.record("shell", execution_token="t", process_status="exited", exit_code=0)
    await happens_on_time(lab, lambda: raises(NotFound, lab.session.executions.get("shell")), lab.expire)


async def streamed(lab, *texts):
    await lab.store.sync_settings("worker")
    async with lab.session.turn() as turn:
        for one in texts:
            await turn.log(one)
            await unwrap(turn).resources.log.flush()
    return await take(lab.session.events(text=True), of=turn.attempt_id)


@limit("max_deltas", 10_000)
async def the_deltas_of_a_session(lab):
    events = await streamed(lab, *"x" * (lab.n + 100))
    assert events[0].type == "gap" and len(events) < lab.n and shown(events) == "x" * (lab.n + 100)


@limit("max_delta_bytes", MIB)
async def the_text_of_a_turn(lab):
    events = await streamed(lab, "x" * lab.n, "y", "z" * 20 * MIB)
    assert shown(events) == "x" * lab.n and [event.kind for event in events if event.type == "gap"] == ["turn"]


@limit("delta_retention_seconds", 3600)
async def the_deltas_of_a_finished_turn(lab):
    async def has_gap():
        return (await anext(lab.session.events(text=True))).type == "gap"

    await streamed(lab, "hello")
    await happens_on_time(lab, has_gap, lab.expire)


async def run_case(name, url):
    case = CASES[name]
    assert Settings.model_fields[case.setting].default == case.default
    lab = Lab(url, case)
    await lab.inspector.fleet()
    await case.check(lab)
    print(f"  {case.setting}={lab.n:,}; peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // KIB} MiB")


@pytest.mark.heavy
@pytest.mark.timeout(SECONDS + 10)
@pytest.mark.parametrize("name", CASES)
def test_a_limit_holds_at_its_default_in_bounded_memory_and_time(name, redis):
    argv = [sys.executable, "-m", __name__, name, redis.url]
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    ended = subprocess.run(argv, cwd=ROOT, env=environment, timeout=SECONDS, capture_output=True, text=True)
    print(f"\n{name}\n{ended.stdout}", end="")
    assert ended.returncode == 0, ended.stderr[-3000:]


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    asyncio.run(run_case(*sys.argv[1:]))
