"""One run: start the fleet, load it and strike it, drain it, and let retention run out."""

import asyncio
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from chaos import soak
from chaos.auditor import Auditor
from chaos.checks import check, is_left_over
from chaos.faults import Blow, inflict
from chaos.fleet import BROKER_DATABASE, Fleet, Member, until
from chaos.mutations import copy_source
from chaos.observations import Key, Observations, Reader, Surprise, note
from chaos.settings import SETTINGS
from depute import Depute

_START_SECONDS = 120
_LOGGED_BUG = re.compile(r".*(a script failed|could not be stored|the sweep of \w+ failed|was never retrieved).*")


class Plan(NamedTuple):
    seed: int
    seconds: float
    pace: float
    patience: float
    blows: Sequence[Blow]
    is_soak: bool
    broken: str | None


def say(text: str) -> None:
    print(f"{time.strftime('%H:%M:%S')} {text}", flush=True)


class Run:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self._plan, self._folder = plan, folder
        self.series: soak.Series = {}
        for name in ("observations", "logs"):
            (folder / name).mkdir()
        copy_source(folder / "source", plan.broken)
        for name in [name for name in os.environ if name.startswith(("DEPUTE_", "CELERY_"))]:
            del os.environ[name]
        os.environ["CHAOS_FOLDER"] = str(folder)
        self._fleet = fleet = Fleet(folder, plan.seed, plan.pace, plan.patience)
        settings: dict[str, Any] = {
            **SETTINGS,
            "broker_url": f"redis+socket://{fleet.socket}?virtual_host={BROKER_DATABASE}",
        }
        self._auditor = Auditor(Depute(f"unix://{fleet.socket}", **settings), folder)
        self._duties: list[asyncio.Task[None]] = []

    def observations(self) -> Observations:
        return Observations(Reader(self._folder).news())

    async def run(self) -> None:
        await self._fleet.open_proxies()
        try:
            async with asyncio.TaskGroup() as self._tasks:
                await self._start()
                await self._load()
                await self._drain()
                # After a violation the store is worth more as it is.
                if not await asyncio.to_thread(lambda: check(self.observations())):
                    await self._outlast_retention()
                for duty in self._duties:
                    duty.cancel()
        finally:
            self._fleet.close()

    def _launch(self, members: Sequence[Member]) -> None:
        self._duties += [self._tasks.create_task(member.supervise()) for member in members]

    async def _until_up(self, members: Sequence[Member]) -> None:
        if not await until(lambda: all(member.life in self._auditor.up for member in members), _START_SECONDS):
            raise TimeoutError(f"the fleet did not start; see {self._folder / 'logs'}")

    async def _start(self) -> None:
        fleet = self._fleet
        self._launch([fleet.redis])
        await until(fleet.socket.exists, _START_SECONDS)
        self._auditing = self._tasks.create_task(self._auditor.run())
        self._launch([*fleet.workers, *fleet.beats])
        await self._until_up(fleet.workers)
        self._launch(fleet.clients)
        await self._until_up(fleet.clients)

    async def _load(self) -> None:
        plan, fleet = self._plan, self._fleet
        say(f"loading for {plan.seconds:g} s, with {len(plan.blows)} faults")
        async with asyncio.TaskGroup() as faults:
            for blow in plan.blows:
                faults.create_task(inflict(fleet, self._auditor.up, blow))
            if plan.is_soak:
                self.series = await soak.sample(fleet, plan.seconds)
            else:
                await asyncio.sleep(plan.seconds)
            self._auditor.is_draining = True

    async def _until_audited(self) -> bool:
        auditor, patience = self._auditor, self._plan.patience
        auditor.progress_at = time.monotonic()
        # A broken store may go on making work for ever.
        await until(lambda: auditor.is_done or time.monotonic() > auditor.progress_at + patience, 3 * patience)
        return auditor.is_done

    async def _drain(self) -> None:
        say("draining")
        fleet, patience = self._fleet, self._plan.patience
        # A client's call counts as hung only once the backlog is gone, and may itself add to the work.
        is_drained = await self._until_audited()
        await _retire(fleet.clients)
        if not (is_drained and await self._until_audited()):
            note(Surprise("the drain", "work stayed open or undelivered"))
            await self._auditor.read_unsettled()
        self._auditing.cancel()
        await until(lambda: all(process.has_owner for process in fleet.processes()), min(patience, 10))
        note(*fleet.processes())
        for log in (self._folder / "logs").iterdir():
            if found := _LOGGED_BUG.search(log.read_text(errors="replace")):
                note(Surprise(log.name, found[0]))

    async def _outlast_retention(self) -> None:
        say("waiting for retention")
        await _retire(self._fleet.workers)
        deadline = time.monotonic() + SETTINGS["session_retention_seconds"] + self._plan.patience
        while any(map(is_left_over, keys := await self._keys())) and time.monotonic() < deadline:
            await asyncio.sleep(1)
        note(*keys)

    async def _keys(self) -> list[Key]:
        async with self._fleet.connect() as redis, redis.pipeline(transaction=False) as pipeline:
            names = await redis.keys()
            for name in names:
                pipeline.ttl(name)
            return [Key(str(name), ttl != -1) for name, ttl in zip(names, await pipeline.execute(), strict=True)]


async def _retire(members: Sequence[Member]) -> None:
    await asyncio.gather(*(member.retire() for member in members))
