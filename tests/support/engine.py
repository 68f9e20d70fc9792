"""The real scripts with no worker, no alarm and no sweep: the test plays each of them, and moves the store's clock."""

from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from depute import Context, Depute
from depute.records.names import new_id
from depute.records.outcomes import Outcome
from depute.records.values import ANY
from depute.store.store import key_prefix
from depute.tasks.client.context import ContextParts
from depute.tasks.commands.resources import Resources
from depute.tasks.core.leases import Lease
from depute.tasks.core.runtime import Link
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery.continuations import admit
from depute.tasks.engine.inspection import Inspector
from depute.tasks.engine.owner import Owner
from depute.tasks.schedules.ticks import fire_due
from tests.support.servers import RedisServer
from tests.support.waiting import PATIENCE

HOUR, DAY = 3600, 86_400
# Both far longer than a test takes, so only the shifted clock gets there.
LEASE, GRACE = 1000, 500


class PlayedOwner(Owner):
    """An attempt that the test has dequeued."""

    def __init__(self, runtime, lease, assignment, process=None):
        super().__init__(runtime, lease, assignment, None)
        self.process = process
        self.fence, self.ctx = lease.fence, Context(ContextParts.of(Resources(self)))

    async def succeed(self, value=None):
        return await self.commit(Outcome.of_json(ANY.dump("the result", value, None)))

    async def fail(self):
        return await self.commit(Outcome.of_error(ValueError("no good")))


class Engine:
    def __init__(self, server, **settings):
        slow = {"lease_seconds": LEASE, "sweep_seconds": LEASE, "cancel_grace_seconds": GRACE}
        self.app = Depute(server.url, **{"namespace": new_id("test")} | slow | settings)
        self.runtime, self.client = unwrap(self.app), server.client
        self.prefix = key_prefix(self.runtime.settings.namespace)
        self._stack = ExitStack()
        self._stack.enter_context(
            self.runtime.linked_to(
                Link(self.runtime.settings, server.url, lambda wakeups: None, admit, partial(fire_due, self.runtime))
            )
        )
        self.store, self.inspector = self.runtime.store, Inspector(self.runtime)
        self.store.on_alarm = lambda seconds: None
        self.session, self.job = self.app.session("chat"), self.declare("job")

    def close(self):
        self._stack.close()

    def raise_format(self):
        """As a worker's first heartbeat does."""
        self.client.hset(f"{self.prefix}meta", "format", 2)

    def declare(self, name, **options):
        return self.app.subagent(name=name, **options)(lambda ctx, value: value)

    async def publish(self, definition, **limits):
        names = {"route": unwrap(definition).route, "queue": "depute", "name": definition.name}
        await self.store.register(
            definitions=[names | limits | {"entry": unwrap(definition).entry().model_dump_json()}]
        )

    async def dequeue(self, definition=None, process=None):
        definition, lease, process = definition or self.job, Lease(self.store), process or new_id("process")
        assignments = await self.store.dequeue(
            queue="depute",
            routes={unwrap(definition).route: definition.name},
            process=process,
            tokens=[lease.token],
        )
        return PlayedOwner(self.runtime, lease, assignments[0], process) if assignments else None

    async def start(self, parent=None, definition=None, **options):
        """Delegates and assignments. Returns the parent's handle and the owner."""
        attempt = await (parent or self.session).delegate(definition or self.job, **options)
        owner = await self.dequeue(definition)
        assert owner.attempt_id == attempt.id
        return attempt, owner

    async def finished(self, value=None, parent=None, **options):
        attempt, owner = await self.start(parent, **options)
        await owner.succeed(value)
        return attempt

    def advance(self, seconds):
        self.store.clock_shift += round(seconds * 1000)

    async def renew(self, *owners):
        """Renews as their processes would, and returns the news."""
        news = {}
        for owner in owners:
            process = getattr(owner, "process", None)
            if process:
                await self.store.renew_process(process=process)
            news |= await self.store.renew(leases={owner.fence["token"]: owner.attempt_id}, process=process)
        return news

    async def lapse(self, sparing=()):
        """Lets a lease length pass in which only some owners renew, and reassignments the other leases."""
        await self.runtime.link.sweeper.leases()
        self.advance(LEASE + 1)
        await self.renew(*sparing)
        await self.runtime.link.sweeper.leases()

    async def timers(self, after=0):
        self.advance(after)
        while (await self.store.sweep_timers()).get("wait") == 0:
            pass

    async def expire(self, after=0):
        self.advance(after)
        await self.runtime.link.sweeper.retention()
        await self.timers()

    async def artifact_bytes(self):
        return (await self.inspector.fleet()).artifact_bytes

    def lasting_keys(self):
        """All but the namespace's own counters, the lists of played processes, and the keys that Redis will expire."""
        names = {key.removeprefix(self.prefix) for key in self._keys() if self.client.pttl(key) == -1}
        return names - {"meta", "rung", "process-leases", "connected"}

    @contextmanager
    def refuses(self, error, match=None):
        """The block raises that error and writes nothing."""
        before = self.snapshot()
        with pytest.raises(error, match=match) as raised:
            yield raised
        assert self.snapshot() == before

    def snapshot(self):
        return {key: self.client.dump(key) for key in self._keys()}

    def _keys(self):
        return self.client.keys(f"{self.prefix}*")


async def subscribed(engine):
    """Starts the subscription ahead of any waiter, since its start makes all of them read the store again."""
    with engine.store.pubsub.listen(["start"]) as listener:
        engine.store.pubsub.start(for_good=True)
        if not engine.store.pubsub.subscription:
            await listener.next(PATIENCE)


@pytest.fixture(scope="session")
def shared_redis():
    """For tests that each keep to a namespace of their own."""
    server = RedisServer().start()
    yield server
    server.close()


@pytest.fixture
def make_engine(shared_redis):
    with ExitStack() as stack:

        async def make(format=2, **settings):
            engine = Engine(shared_redis, **settings)
            stack.callback(engine.close)
            await engine.inspector.fleet()  # connecting marks the namespace, which no test should take for a write
            if format == 2:
                engine.raise_format()
            return engine

        yield make


@pytest.fixture
async def engine(make_engine):
    return await make_engine()
