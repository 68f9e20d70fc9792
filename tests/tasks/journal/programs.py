"""Random asyncio programs over a context, and a judge that interrupts them and compares what each run saw.

`python -m tests.tasks.journal.programs 10000` runs that many.
"""

import asyncio
import logging
import random
import sys
from collections import defaultdict
from contextlib import suppress

from pydantic import BaseModel

from depute import AttemptFailed, Conflict, Depute, NotFound, StepFailed
from depute.tasks.core.threads import spawn
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.inspection import Inspector
from tests.support.waiting import PATIENCE, pause

DELAYS = (0, 0.001, 0.005, 0.01, 0.02, 0.05)
CALLS = ["step"] * 12 + ["sleep", "sleep", "child", "child", "children", "ask", "messages", "append", "spend", "log"]
UNARY = ["nested", "semaphore", "lock", "hops"]
BRANCHING = ["sequence", "gather", "group", "race", "completed", "pool", "cancel", "clean_up"]
TIMED = ["wait_for", "timeout", "wait_timeout", "nap"]
FAILURES = (StepFailed, AttemptFailed, ExceptionGroup)


def generate(rng, depth=4, has_timers=True):
    """A tree of (construct, seconds, number, *subtrees). Timers inside a step are outside the promise."""
    facts = rng.choice(DELAYS[1:]), rng.choice((1, 1, 2, 3, 8, 30))
    if depth == 0 or rng.random() < 0.15:
        return ("command" if rng.random() < 0.004 else rng.choice(CALLS), *facts)
    kind = rng.choice(UNARY + BRANCHING + (TIMED if has_timers else []))
    count = rng.randint(2, 3) if kind in (*BRANCHING, "wait_timeout") else 1
    return (kind, *facts, *(generate(rng, depth - 1, has_timers and kind != "nested") for _ in range(count)))


class Run:
    """One run of one scope of a program. All its branches write to one list, so any change of order shows there."""

    def __init__(self, program, ctx, path):
        self.program, self.ctx, self.seen, self.is_over = program, ctx, [], False
        self.permits, self.mutex = asyncio.Semaphore(2), asyncio.Lock()
        program.traces[path].append(self.seen)

    def see(self, *event):
        if not (self.is_over or unwrap(self.ctx).owner.lease.is_lost):
            self.seen.append(event)

    async def go(self, node, path, holds=False):
        kind, seconds, number, *children = node
        try:
            self.see(path, await getattr(self, kind)(path, seconds, number, Branches(self, path, children, holds)))
        except asyncio.CancelledError:
            self.see(path, "cancelled")
            raise

    async def safely(self, node, path, holds=False):
        try:
            await self.go(node, path, holds)
        except FAILURES as error:
            self.see(path, type(error).__name__)

    async def journaled(self, path, function):
        async def once():
            if path in self.program.finished:
                self.program.faults.append(f"{path} ran again")
            return await function()

        try:
            value = await self.ctx.step(path, once)
        except StepFailed:
            self.program.finished.add(path)
            raise
        self.program.finished.add(path)
        return value

    async def step(self, path, seconds, number, branches):
        luck = self.program.luck

        async def work():
            try:
                await asyncio.sleep(luck.choice(DELAYS))
            except asyncio.CancelledError:
                if number > 2:
                    await asyncio.sleep(luck.choice(DELAYS))
                if number != 30:  # else it swallows the cancel
                    raise
            if luck.random() < 0.12:
                raise ValueError("bad luck")
            return luck.random()

        return await self.journaled(path, work)

    async def nested(self, path, seconds, number, branches):
        async def work():
            inner = Run(self.program, self.ctx, path)
            try:
                await inner.go(branches.nodes[0], f"{path}.in")
            finally:
                inner.is_over = True
            return len(inner.seen)

        return await self.journaled(path, work)

    async def sleep(self, path, seconds, number, branches):
        await self.ctx.sleep(seconds * min(number, 3))

    async def child(self, path, seconds, number, branches):
        return await (await self.ctx.delegate("child", number, notify="none")).result(seconds * 10 * number + 60)

    async def children(self, path, seconds, number, branches):
        await self.ctx.delegate_many("child", [number, 1])
        return [one.output for one in await self.ctx.wait(until="any" if number > 1 else "all", timeout=seconds * 4)]

    async def ask(self, path, seconds, number, branches):
        return await self.ctx.ask("Which?", float)

    async def messages(self, path, seconds, number, branches):
        return await self.ctx.messages()

    async def append(self, path, seconds, number, branches):
        await self.ctx.append(path)
        return await self.ctx.transcript()

    async def spend(self, path, seconds, number, branches):
        await self.ctx.spend(tokens=1, key="once" if number > 1 else None)

    async def log(self, path, seconds, number, branches):
        await self.ctx.log(path)

    async def command(self, path, seconds, number, branches):
        execution = await self.ctx.exec(["sh", "-c", "echo $$"], background=number > 1)
        await execution.wait()
        return execution.output

    async def sequence(self, path, seconds, number, branches):
        for start in branches.starts():
            await start()

    async def gather(self, path, seconds, number, branches):
        await asyncio.gather(*(start() for start in branches.starts(safely=number < 3)))

    async def group(self, path, seconds, number, branches):
        async with asyncio.TaskGroup() as group:
            for start in branches.starts(safely=False):
                group.create_task(start())

    async def race(self, path, seconds, number, branches):
        tasks = branches.tasks()
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        self.see(path, [tasks.index(task) for task in (*done, *pending)])
        for task in pending if number > 1 else ():
            task.cancel()
        await asyncio.wait(tasks)

    async def wait_timeout(self, path, seconds, number, branches):
        tasks = branches.tasks()
        self.see(path, [tasks.index(task) for task in (await asyncio.wait(tasks, timeout=seconds))[0]])
        await asyncio.wait(tasks)

    async def completed(self, path, seconds, number, branches):
        async def numbered(index, start):
            await start()
            return index

        return [await one for one in asyncio.as_completed([numbered(*pair) for pair in enumerate(branches.starts())])]

    async def pool(self, path, seconds, number, branches):
        queue = asyncio.Queue()
        for start in branches.starts():
            queue.put_nowait(start)

        async def drain(name):
            while not queue.empty():
                self.see(path, name, queue.qsize())
                await queue.get_nowait()()

        await asyncio.gather(drain("a"), drain("b"))

    async def cancel(self, path, seconds, number, branches):
        first, *others = branches.tasks()
        await first
        self.see(path, [task.cancel() for task in others])
        await asyncio.wait(others)

    async def clean_up(self, path, seconds, number, branches):
        first, last = branches.starts()[:2]
        try:
            await first()
        finally:
            if not isinstance(sys.exception(), GeneratorExit):
                await last()

    async def guarded(self, guard, branches):
        if branches.holds:  # a branch that took a second one could deadlock
            return await branches.starts()[0]()
        async with guard:
            branches.holds = True
            await branches.starts()[0]()

    async def semaphore(self, path, seconds, number, branches):
        await self.guarded(self.permits, branches)

    async def lock(self, path, seconds, number, branches):
        await self.guarded(self.mutex, branches)

    async def hops(self, path, seconds, number, branches):
        for _ in range(number):
            await asyncio.sleep(0)
        await branches.starts()[0]()

    async def nap(self, path, seconds, number, branches):
        await asyncio.sleep(seconds)
        await branches.starts()[0]()

    async def wait_for(self, path, seconds, number, branches):
        try:
            await asyncio.wait_for(branches.starts()[0](), seconds * number)
        except TimeoutError:
            return "timed out"

    async def timeout(self, path, seconds, number, branches):
        try:
            async with asyncio.timeout(seconds * number):
                await branches.starts()[0]()
        except TimeoutError:
            return "timed out"


class Branches:
    def __init__(self, run, path, nodes, holds):
        self.run, self.path, self.nodes, self.holds = run, path, nodes, holds

    def starts(self, safely=True):
        go = self.run.safely if safely else self.run.go
        return [lambda n=node, i=i: go(n, f"{self.path}.{i}", self.holds) for i, node in enumerate(self.nodes)]

    def tasks(self):
        return [asyncio.create_task(start()) for start in self.starts()]


class Program:
    """It is interrupted up to three times, and once more at its end, so that it is also replayed whole."""

    def __init__(self, seed):
        rng = random.Random(seed)
        self.seed, self.tree, self.luck = seed, generate(rng), random.Random(-seed)
        self.kind = rng.choice(["subagent", "subagent", "node", "turn"])
        self.interruptions = [(rng.randint(1, 12), rng.choice((None, 0, 0.002))) for _ in range(rng.randint(1, 3))]
        """After how many writes, and how long after the last of them was sent."""
        self.traces, self.finished, self.faults = defaultdict(list), set(), []
        self.attempt_id, self.ends = None, 0

    async def play(self, ctx):
        owner = unwrap(ctx).owner
        self.attempt_id, run = owner.attempt_id, Run(self, ctx, "")
        if self.interruptions:
            self._interrupt_later(owner, *self.interruptions.pop())
        try:
            await run.safely(self.tree, "p")
            run.see("the end")
            self.ends += not owner.lease.is_lost
            if self.ends == 1:
                interrupt(owner)
                await asyncio.Event().wait()
        finally:
            run.is_over = True

    def _interrupt_later(self, owner, writes, seconds):
        write_with = owner.lease.write_with

        async def later():
            await pause(seconds)
            interrupt(owner)

        def counted(*args):
            nonlocal writes
            if (writes := writes - 1) == 0:
                interrupt(owner) if seconds is None else spawn(later())
            return write_with(*args)

        owner.lease.write_with = counted

    def judge(self, record):
        for path, runs in self.traces.items():
            longest = max(runs, key=len)
            if any(run != longest[: len(run)] for run in runs):
                self.faults.append(f"the runs of scope {path!r} saw different things")
        if ("the end",) not in self.traces[""][-1] or record.execution_status != "completed":
            self.faults.append(f"it ended as {record.execution_status}: {record.result_ref.error}")
        if any(transition.event == "diverged" for transition in record.timeline):
            self.faults.append("it diverged")


def interrupt(owner):
    """What is on its way to Redis is stored, and nothing else, as when a worker dies."""
    if not owner.lease.is_lost:
        owner.lease.hear("lost")
        spawn(owner.store.hand_over(fences=[owner.lease.fence]))


class Seed(BaseModel):
    seed: int


def declare(programs):
    app, luck = Depute(unload_seconds=0.02, sweep_seconds=0.1, coalesce_seconds=0), random.Random(0)

    @app.subagent()
    async def child(ctx, number: int) -> float:
        await pause(luck.choice(DELAYS))
        if number == 8:
            raise ValueError("bad luck")
        return luck.random()

    @app.subagent()
    async def subagent(ctx, seed: int) -> None:
        await programs[seed].play(ctx)

    @app.workflow("node", Seed).node()
    async def play(ctx, state):
        await programs[state.seed].play(ctx)

    @app.continuation(profile="turn")
    async def turn(turn):
        program = programs.get(int(turn.session_id))
        if program and program.attempt_id in (None, turn.attempt_id):
            await program.play(turn)

    return app


async def answer_and_steer(app, programs):
    inspector, luck = Inspector(unwrap(app)), random.Random(0)
    while True:
        await pause(luck.choice(DELAYS[3:]))
        for question in await inspector.questions():
            with suppress(Conflict, NotFound):
                await app.session(question.session_id).answer(question.id, luck.random())
        for program in list(programs.values()):
            if program.kind == "subagent" and program.attempt_id and luck.random() < 0.1:
                with suppress(Conflict, NotFound):
                    await app.attempt(program.attempt_id).steer(str(luck.random()))


async def faulty(seeds, at_once=20):
    """Runs the programs on one worker, and returns those that broke the promise, and how many runs there were."""
    programs, found, runs, seeds = {}, {}, 0, iter(seeds)
    app = declare(programs)

    async def one_by_one():
        nonlocal runs
        for seed in seeds:
            program = programs[seed] = Program(seed)
            session = app.session(str(seed), profile=program.kind)
            if program.kind == "node":
                await session.start("node", {"seed": seed})
            else:
                await (session.delegate("child", 1) if program.kind == "turn" else session.delegate("subagent", seed))
            try:
                async with asyncio.timeout(PATIENCE):
                    while not program.attempt_id:
                        await pause(0.01)
                    with suppress(AttemptFailed):
                        await app.attempt(program.attempt_id).result()
                program.judge(await app.attempt(program.attempt_id).record())
            except TimeoutError:
                program.faults.append("it hung")
            runs += len(program.traces[""])
            if programs.pop(seed).faults:
                found[seed] = program
            await session.delete()

    async with app.local(), asyncio.TaskGroup() as group:
        outsider = group.create_task(answer_and_steer(app, programs))
        await asyncio.gather(*(one_by_one() for _ in range(at_once)))
        outsider.cancel()
    return found, runs


if __name__ == "__main__":
    logging.getLogger("depute").setLevel(logging.ERROR)  # children fail on purpose
    found, runs = asyncio.run(faulty(range(*map(int, sys.argv[1:]))))
    print(f"{runs:,} runs; {len(found)} faulty programs", {seed: one.faults for seed, one in found.items()})
    sys.exit(bool(found))
