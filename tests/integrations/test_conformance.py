"""pydantic-ai's own suite for durable engines, on a real store and worker."""

from itertools import count

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from depute import Depute
from depute.integrations.pydantic_ai.durability import Durability, journaled
from depute.integrations.runs.options import RunOptions
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.journal.entries import Failure


class Engine:
    """A recovery is a new attempt that is given the old journal, or the first units of it, before it starts."""

    name = "Depute"

    def __init__(self):
        self.app, self.ids, self.runs = Depute(), count(), {}
        self.app.subagent(name="cell")(self.attempt)

    def durability(self):
        return Durability()

    async def attempt(self, ctx, run_id: str) -> None:
        state, journal = self.runs[run_id], unwrap(ctx).owner.journal
        for identity, entry in state["journal"].items():
            await journal.record(identity, entry)
        try:
            async with journaled(ctx, "/agent", RunOptions(request_timeout=None)):
                state["output"] = (await state["agent"].run(state["prompt"])).output
        except Exception as error:
            state["output"] = error
        await journal.load()
        state["journal"] = dict(journal.entries)

    async def run(self, agent, prompt, journal=()):
        run_id = str(next(self.ids))
        state = self.runs[run_id] = {"agent": agent, "prompt": prompt, "journal": dict(journal)}
        await (await self.app.session("s").delegate("cell", run_id)).result(30)
        failed = [identity for identity, entry in state["journal"].items() if isinstance(entry, Failure)]
        return EngineRun(run_id, state["output"], [one for one in state["journal"] if one not in failed], [], failed)

    async def recover(self, run, *, after=None):
        state = self.runs[run.id]
        return await self.run(state["agent"], state["prompt"], list(state["journal"].items())[:after])


class TestDepute(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, monkeypatch):
        monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")
        engine = Engine()
        with engine.app.sync.local():
            yield engine
