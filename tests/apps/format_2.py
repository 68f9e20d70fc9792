"""The app whose work tests/compatibility/format-2.jsonl holds. Its names, steps and arguments must stay as they are."""

import asyncio
import operator
import os
import socket
import time
from contextlib import suppress
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from pydantic import BaseModel, Field

from depute import Budget, Depute, NotFound, RetryAfter, StepFailed
from depute.integrations.langgraph import subagent
from depute.store.store import Store
from depute.tasks.core.unwrapping import unwrap
from tests.support.marks import gate, is_open, mark
from tests.tasks.commands.repositories import sh

IS_WRITING = "WRITING_FIXTURE" in os.environ
LATER = 1800
BLOB_THRESHOLD = 8192
COMPRESSED, OBJECT = "naïve " * 800, "large " * 2000

if "FIXTURE_HOST" in os.environ:
    socket.gethostname = lambda: os.environ["FIXTURE_HOST"]
if IS_WRITING:

    async def call(store, name, args, call=Store.call):
        """Many timers are due at once. The fixture has those that were set just after the last sweep."""
        if name.startswith("sweep_") and is_open("no more sweeps"):
            await asyncio.Event().wait()
        return await call(store, name, args)

    Store.call = call

app = Depute(public_url="http://127.0.0.1", blob_threshold_bytes=BLOB_THRESHOLD, strict_replay=True)
unwrap(app).store.clock_shift = int(os.environ["FIXTURE_CLOCK_SHIFT"])
provider = app.limit("provider", requests="1000/m", tokens="1000/h")
narrow = app.limit("narrow", concurrency=1)
tenant = app.limit("tenant", cost="5/d", per="tenant")
hourly = app.limit("hourly", cost="5/h")
busy = app.limit("busy", requests="1000/m")


async def hold(name):
    """Where the work stands in the fixture."""
    if IS_WRITING:
        mark(f"holding {name}")
        await asyncio.Event().wait()


async def step(ctx, name, value=None):
    """Each is marked when it runs, which a journaled one must not do again."""
    return await ctx.step(name, lambda: mark(name) or value or name)


@app.subagent()
async def echo(ctx, value: str) -> str:
    return value


@app.subagent(queue="late")
async def late(ctx, holds: bool) -> str:
    if holds:
        await hold("late")
    return "served"


@app.subagent()
async def scribe(ctx, entry: str) -> list:
    await ctx.append(entry)
    return await ctx.transcript()


@app.subagent()
async def archived(ctx) -> str:
    await ctx.log(await step(ctx, "archived page", OBJECT))
    await ctx.append(OBJECT, COMPRESSED)
    if IS_WRITING:
        raise ConnectionError("no route")
    return await step(ctx, "after the archive")


@app.subagent()
async def bulky(ctx, input: str) -> list:
    values = [await step(ctx, "compressed", COMPRESSED), await step(ctx, "object", OBJECT)]
    await ctx.append(*values)
    await ctx.step("hold", hold, "bulky")
    return [input, *values, *await ctx.transcript()]


@app.subagent()
async def fragile(ctx) -> list:
    kept = await step(ctx, "kept", OBJECT)
    if IS_WRITING:
        raise ValueError("no good")
    return [kept, await step(ctx, "mended")]


@app.subagent()
async def wobbly(ctx, name: str) -> str:
    if is_open("retries hold"):
        await hold(name)
    if IS_WRITING:
        raise OSError("not yet")
    return name


@app.subagent()
async def patron(ctx) -> list:
    """Its retry has dropped a step and replaced one child, and has yet to come to the other."""

    async def start() -> str:
        return (await ctx.delegate(wobbly, "child of a step")).id

    first = await ctx.step("start", start)
    if is_open("retries hold"):
        await hold("patron")
    results = await ctx.wait([first, await ctx.delegate(wobbly, "other child")])
    origin = await ctx.step("pay", lambda: ctx.idempotency_key.partition("-")[0])
    if IS_WRITING:
        raise OSError("its children failed")
    return [*(result.output for result in results), origin == ctx.attempt_id]


@app.subagent()
async def director(ctx) -> list:
    """It has caught two errors, retried a child through its tool, and signalled another."""
    with suppress(StepFailed):
        await ctx.step("doomed", lambda: mark("doomed") or 1 / 0)
    with suppress(NotFound):
        await ctx.delegate("nobody")
    failed = await ctx.delegate(wobbly, "retried by a tool")
    await ctx.wait([failed])
    await ctx.tools(retry=True).call("retry_subagent", {"attempt_id": failed.id}, "call")
    await ctx.wait()
    await (listening := await ctx.delegate(lender)).signal("go", "from its parent")
    await hold("director")
    return [await listening.result()]


@app.subagent()
async def impatient(ctx) -> str:
    try:
        async with asyncio.timeout(LATER):
            return await ctx.receive("never")
    except TimeoutError:
        return "timed out"


@app.subagent()
async def racer(ctx) -> list:
    """With no order in its journal, a replay would see the slow step first."""
    seen, is_overtaken, tries = [], asyncio.Event(), []

    async def run(name, function):
        await ctx.step(name, function)
        seen.append(name)
        is_overtaken.set()

    async def slow():
        mark("slow")
        await is_overtaken.wait()

    async def endless():
        mark("endless")
        await asyncio.Event().wait()

    def flaky():
        tries.append(mark("flaky"))
        if len(tries) == 1:
            raise ConnectionError("once")

    await asyncio.gather(run("slow", slow), run("quick", lambda: mark("quick")))
    try:
        await asyncio.wait_for(ctx.step("endless", endless), 0.2)
    except TimeoutError:
        seen.append("timed out")
    await ctx.step("flaky", flaky, retries=1)
    seen.append(f"{await ctx.now():%Y-%m-%d %H}")
    await hold("racer")
    return seen


@app.subagent(inherit="full")
async def heir(ctx) -> list:
    before = await ctx.transcript()
    await ctx.compact(["its own summary"])
    await hold("heir")
    return [before, await ctx.transcript(compacted=True)]


@app.continuation(profile="reply")
async def reply(turn) -> None:
    message = turn.inputs[0]["content"]

    async def think():
        mark(f"think {message}")
        await turn.log("Hm. ")

    async def speak():
        await turn.log("Well, ")
        if message.startswith("held"):
            await hold(message)
        await turn.spend(tokens=5)
        await turn.log(message)

    await turn.step("think", think)
    await turn.step("speak", speak, limits=[provider], reserve=Budget(tokens=10))
    if message == "compact":
        await turn.compact(["a summary"])
    await turn.append(OBJECT if message == "long" else [message, *await turn.messages()])


@app.subagent(inherit="full")
async def reader(ctx) -> list:
    return await ctx.transcript()


@app.continuation(profile="planner")
async def plan(turn) -> None:
    """It has claimed a result, used the tool for schedules, lent what it appended, and read a steering message."""
    if not turn.inputs:
        return
    schedule = {"action": "make", "name": "brief", "subagent": "echo", "input": "", "every": LATER}
    for arguments in (schedule, {"action": "remove", "name": "brief"}):
        await turn.tools(schedules=True).call("schedule", arguments, arguments["action"])
    await turn.append("a plan")
    child = await turn.delegate(reader, delay=LATER)
    await turn.step("listen", gate, "steered")
    heard = await turn.messages()
    await hold("planner")
    await turn.append([*heard, *(result.output for result in turn.results), await child.result()])


@app.subagent()
async def tally(ctx, total: int) -> list:
    if not total:
        await ctx.delegate(echo, "from the first iteration")
    if amount := await ctx.receive("add", int):
        await ctx.continue_as_new(total + amount)
    return [total, *(result.output for result in await ctx.wait())]


@app.subagent()
async def hooked(ctx) -> list:
    url = await ctx.callback_url("built")
    await ctx.step("tell", mark, f"callback {url}")
    await hold("hooked")
    return [await ctx.receive("paid"), await ctx.receive("built")]


@app.subagent()
async def limited(ctx, name: str) -> str:
    async def call_model():
        if name == "holder":
            await hold("holder")
        mark(f"model of {name}")
        await ctx.spend(tokens=1, cost=0.25)
        return name

    return await ctx.step("model", call_model, limits=[narrow, tenant], reserve=Budget(cost=0.5))


@app.subagent()
async def nester(ctx) -> str:
    async def inner() -> str:
        await ctx.spend(cost=0.25)
        await hold("nester")
        return "nested"

    async def outer() -> str:
        return await ctx.step("inner", inner, limits=[hourly], reserve=Budget(cost=0.5))

    resting = ctx.step("rest", ctx.sleep, LATER, limits=[provider], reserve=Budget(tokens=5))
    return (await asyncio.gather(resting, ctx.step("outer", outer, limits=[provider], reserve=Budget(cost=1))))[1]


@app.subagent()
async def lender(ctx) -> str:
    async def wait() -> str:
        return await ctx.receive("go", str)

    return await ctx.step("wait", wait, limits=[provider], reserve=Budget(tokens=5))


@app.subagent()
async def cooled(ctx) -> str:
    def call_model():
        if IS_WRITING:
            raise RetryAfter(LATER)
        return "cooled"

    return await ctx.step("model", call_model, limits=[busy])


@app.subagent(budget=Budget(tokens=10, on_exceeded="ask"))
async def spender(ctx, name: str) -> str:
    async def call_model(number):
        mark(f"{name} spends {number}")
        await ctx.spend(tokens=6)

    for number in (1, 2):
        await ctx.step(f"call {number}", call_model, number, reserve=Budget(tokens=6))
        if (name, number) == ("granted before", 2):
            await hold(name)
            await ctx.step("call 3", call_model, 3, reserve=Budget(tokens=6))
    return name


@app.subagent(budget=Budget(tokens=10, on_exceeded="ask"))
async def overspender(ctx) -> str:
    """It reserves nothing, so each charge passes its budget and pauses it."""
    for _ in range(2):
        await ctx.spend(tokens=11)
    return "overspent"


@app.subagent(isolation="worktree")
async def editor(ctx, holds: bool) -> str:
    for word in ("one", "two"):
        sleep = '[ -z "$WRITING_FIXTURE" ] || sleep 1000' if holds and word == "two" else ""
        await ctx.exec(["sh", "-c", f'echo {word} >> file; echo "edit {word} $$" >> "$MARKS"; {sleep}'])
    return (ctx.workspace / "file").read_text()


@app.subagent(isolation="worktree")
async def committer(ctx) -> None:
    await ctx.exec(sh("echo theirs > other; git add other; git commit -qm Other"))


@app.subagent()
async def sharer(ctx) -> None:
    await ctx.exec(sh("echo shared >> file"))


@app.subagent()
async def merger(ctx) -> list:
    """It has a child's branch to merge, and waits for the answer to a command's question."""
    await (await ctx.delegate(sharer)).result()
    child = await ctx.delegate(committer)
    await child.result()
    delayed = await ctx.delegate(editor, False, delay=LATER)
    patch = (await ctx.diff()).decode()
    program = await ctx.exec(sh('read answer; echo "$answer"'), background=True)
    await program.send(f"{await program.ask('Merge it?', str)}\n")
    await program.wait()
    await ctx.exec(sh(f"git checkout {(await child.record()).workspace.branch} -- other"))
    files = [(ctx.workspace / one).read_text() for one in ("file", "other")]
    return [patch.splitlines()[-1], program.output, *files, await delayed.result()]


@app.subagent()
async def ticked(ctx, holds: bool) -> None:
    await step(ctx, f"tick of {ctx.metadata['schedule']}")
    if holds:
        await hold("ticked")


app.schedule("declared", ticked, False, every=LATER)
app.schedule("briefing", "echo", "a tick", every=LATER, session=app.session("briefed", metadata={"tenant": "umbrella"}))


class Pages(BaseModel):
    text: str = ""
    signed_by: str = ""


flow = app.workflow("flow", Pages)


@flow.node()
async def read(ctx, state):
    mark("read")
    return {"text": OBJECT}


@flow.node(after=read)
async def sign(ctx, state):
    return {"signed_by": await ctx.receive("signed", str)}


class Older(BaseModel):
    notes: str = ""


class Newer(Older):
    made_by: str = Field(default_factory=lambda: "the writer" if IS_WRITING else "the reader")


# The writer's client has an older revision than its workers, which journal the default that it lacks.
threaded = app.workflow("threaded", Older if IS_WRITING and "FIXTURE_HOST" not in os.environ else Newer)


@threaded.node(timeout=0.2)
def overdue(ctx, state):
    time.sleep(LATER * IS_WRITING)


@threaded.node()
def blocked(ctx, state):
    time.sleep(LATER * IS_WRITING)
    return {"notes": "unblocked"}


class Trail(TypedDict):
    trail: Annotated[list[str], operator.add]


def graph_node(name):
    async def node(state):
        if name == "third":
            await hold("graph")
        mark(f"{name} node")
        return {"trail": [name]}

    return name, node


graph = StateGraph(Trail).add_sequence([graph_node(name) for name in ("first", "second", "third")])
subagent(app, graph.add_edge(START, "first").compile(), name="graph")
