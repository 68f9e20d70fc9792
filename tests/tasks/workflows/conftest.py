from collections import Counter
from typing import Annotated

import pytest
from pydantic import BaseModel
from redis import Redis

from depute import Append, AttemptFailed, Collect, Depute, Merge, Sum
from depute.store.store import key_prefix
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.inspection import Inspector
from tests.support.waiting import PATIENCE, until


class State(BaseModel):
    n: int = 0
    text: str = ""
    items: list[int] = []
    log: Annotated[list[str], Append] = []
    total: Annotated[int, Sum] = 0
    table: Annotated[dict[str, int], Merge] = {}
    batch: Annotated[list[int], Collect] = []


class Lab:
    """An app with one workflow, `flow`, which a test gives its nodes before it enters `app.local()`."""

    def __init__(self, state=State, exports=("log",), **settings):
        self.app = Depute(**{"lease_seconds": 60, "sweep_seconds": 0.05} | settings)
        self.flow = self.app.workflow("flow", state, exports=exports)
        self.session = self.app.session("s")
        self.calls = Counter()
        self.broken = set()
        """The nodes of `add` that fail."""

    def add(self, name, update=None, flow=None, **options):
        """A node that logs its name, unless it is given an update or an exception."""

        async def node(ctx, state, *item):
            label = "".join([name, *map(str, item)])
            self.calls[label] += 1
            if label in self.broken:
                raise RuntimeError(f"{label} broke")
            if isinstance(update, BaseException):
                raise update
            return {"log": [label]} if update is None else update

        return (flow or self.flow).node(name=name, **options)(node)

    @property
    def store(self):
        return unwrap(self.app).store

    async def start(self, state=None, **options):
        return await self.session.start(self.flow, state, **options)

    async def finish(self, state=None):
        return await (await self.start(state)).result(PATIENCE)

    async def fail(self, state=None):
        run = await self.start(state)
        return run, await failure(run)

    async def restore(self, source, **options):
        return await self.session.restore(self.flow, source, **options)

    async def question(self):
        return (await until(self.session.questions, "a question"))[0]

    async def answer(self, value=True):
        await self.session.answer((await self.question()).id, value)

    async def fire(self, timer):
        """Makes one of the store's timers due now."""
        with client(self.app) as store:
            assert store.zadd(f"{key_prefix('default')}timers", {timer: 0}, xx=True, ch=True)

    async def hand_over(self, attempt_id):
        """Takes the attempt from its owner, as a worker's shutdown would, so that it is replayed."""
        view = await self.store.read_record(attempt_id=attempt_id)
        leases = list(unwrap(self.app).link.leases.by_token.values())
        await self.store.hand_over(fences=[lease.fence for lease in leases if lease.fence["attempt_id"] == attempt_id])

        async def is_replayed():
            record = await Inspector(unwrap(self.app)).record(attempt_id)
            return record.owner_lease and record.owner_lease.fencing_generation > view["generation"]

        await until(is_replayed, "the replay")


def client(app):
    return Redis.from_url(unwrap(app).store.url, decode_responses=True)


async def failure(run):
    with pytest.raises(AttemptFailed) as caught:
        await run.result(PATIENCE)
    return caught.value


async def resumed(run, **options):
    return await (await run.resume(**options)).result(PATIENCE)


async def checkpoints(run):
    return (await run.history(limit=1000)).checkpoints


async def kinds(run):
    return [checkpoint.control or checkpoint.kind for checkpoint in await checkpoints(run)]


@pytest.fixture
def lab():
    return Lab()
