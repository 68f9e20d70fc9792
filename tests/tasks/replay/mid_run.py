"""Exports random programs while they run, and compares each document's replay with what the program really saw.

`python -m tests.tasks.replay.mid_run 1000` runs that many.
"""

import asyncio
import json
import logging
import random
import sys
from collections import defaultdict
from contextlib import suppress

from depute import Conflict
from depute.tasks.core.unwrapping import unwrap
from depute.testing import replay
from tests.support.waiting import PATIENCE, pause
from tests.tasks.journal import programs


class Replayed(programs.Run):
    """Knows how much of what it saw came of recorded outcomes."""

    def __init__(self, program, ctx):
        super().__init__(program, ctx, "")
        self.order, self.recorded = unwrap(ctx).owner.scope.order, 0

    def see(self, *event):
        super().see(*event)
        if self.order and self.order.is_replaying:
            self.recorded = len(self.seen)


class Understudy:
    """Plays a program's tree in a replay, where nothing interrupts it."""

    def __init__(self, program):
        self.tree, self.luck, self.traces, self.finished, self.faults = program.tree, None, defaultdict(list), set(), []
        self.run = None

    async def play(self, ctx):
        self.run = Replayed(self, ctx)
        await self.run.safely(self.tree, "p")
        self.run.see("the end")


def positions(document):
    stamps = {name: json.loads(text) for name, text in document["journal"].items() if name.startswith("@/")}
    return {name: stamp["position"] for name, stamp in stamps.items() if "position" in stamp and "scope" in stamp}


def verdict(replayed, real, seen_by_export, document, last_document):
    """Why a replay saw other things than the program did, if it did."""
    pairs = enumerate(zip(replayed.seen, real, strict=False))
    first = next((index for index, (one, other) in pairs if one != other), None)
    if first is None:
        return "the same"
    if first < seen_by_export:
        return "faulty"
    if first >= replayed.recorded:
        return "past the last outcome"
    # Outcomes are stored side by side, and each is handed over only once all before it are stored.
    had, has = positions(document), positions(last_document)
    is_overtaken = any(name not in had and position < max(had.values()) for name, position in has.items())
    return "past an outcome on its way to the store" if is_overtaken else "faulty"


async def compare(seeds, at_once=16):
    """Returns a seed for each replay, by its verdict."""
    running, understudies, verdicts, seeds = {}, {}, defaultdict(list), iter(seeds)
    app, offline = programs.declare(running), programs.declare(understudies)

    async def exports_of(program):
        """Documents, each with how much the program had seen before it was read. The last is of the ended attempt."""
        attempt, exports = await app.session(str(program.seed)).delegate("subagent", program.seed), []
        luck, has_ended = random.Random(program.seed), False
        while not has_ended:
            await pause(luck.choice(programs.DELAYS[2:]))
            has_ended = (await attempt.record()).is_terminal
            with suppress(Conflict):
                exports.append((max(map(len, program.traces[""]), default=0), await attempt.export()))
        return exports

    async def one_by_one():
        for seed in seeds:
            program = running[seed] = programs.Program(seed)
            program.kind = "subagent"
            async with asyncio.timeout(PATIENCE):
                *exports, (_, last) = await exports_of(program)
            real = running.pop(seed).traces[""][-1]
            for seen_by_export, document in random.Random(seed).sample(exports, min(len(exports), 3)):
                understudy = understudies[seed] = Understudy(program)
                await replay(offline, document)
                verdicts[verdict(understudy.run, real, seen_by_export, document, last)].append(seed)

    async with app.local(), asyncio.TaskGroup() as group:
        outsider = group.create_task(programs.answer_and_steer(app, running))
        await asyncio.gather(*(one_by_one() for _ in range(at_once)))
        outsider.cancel()
    return verdicts


if __name__ == "__main__":
    logging.getLogger("depute").setLevel(logging.ERROR)  # children fail on purpose
    verdicts = asyncio.run(compare(range(*map(int, sys.argv[1:]))))
    print({name: len(seeds) for name, seeds in verdicts.items()}, "faulty seeds:", verdicts["faulty"])
    sys.exit(bool(verdicts["faulty"]))
