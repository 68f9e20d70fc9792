"""Drives the real scripts in random order against a model of who has ended, and who has consumed what."""

import asyncio
import os
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from depute import Conflict, NotFound
from depute.records.errors import Fenced, Stopping
from depute.records.names import new_id
from depute.tasks.core.leases import Lease
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery.continuations import CAUSES, admit
from tests.support.engine import DAY, LEASE, Engine, PlayedOwner
from tests.support.generated import seeded

EXAMPLES = int(os.environ.get("STATE_MACHINE_EXAMPLES", "30"))
SETTINGS = {
    "inline_result_bytes": 30,
    "retention_seconds": 0,
    "undelivered_retention_seconds": 0,
    "record_retention_seconds": 1.5 * LEASE,
}
TURN = {"kind": "turn", "subagent_name": "turn", "version": "1", "queue": "", "recoveries": 0, "notify": "none"}
sessions = st.sampled_from(["a", "a", "a", "b"])
picks = st.integers(0, 11)


@dataclass(eq=False)
class Work:
    id: str
    session: str
    kind: str = "job"
    """Or "turn" or "continuation"."""
    parent: "Work | None" = None
    owner: PlayedOwner | None = None
    ending: str | None = None
    has_started: bool = False
    is_marked: bool = False
    is_joining: bool = False
    is_held: bool = False
    is_suppressed: bool = False
    is_expired: bool = False
    claimed_by: "Work | None" = None
    consumers: list[str] = field(default_factory=list)

    @property
    def is_pending(self):
        return self.kind == "job" and self.ending and not self.consumers and not self.claimed_by


class Model:
    def __init__(self):
        self.work, self.former_owners, self.transcripts = [], [], {"a": [], "b": []}

    def live(self, **fields):
        return [w for w in self.work if not w.ending and all(getattr(w, name) == it for name, it in fields.items())]

    def owned(self):
        return [work for work in self.work if work.owner]

    def turn(self, session):
        return next((work for work in self.live(session=session) if work.kind != "job"), None)

    def inbox(self, session):
        return [work for work in self.work if work.session == session and not work.parent and work.is_pending]

    def claims(self, turn):
        return [work for work in self.work if work.claimed_by is turn]

    def claim(self, result, turn):
        result.claimed_by, result.is_held = turn, False

    def disown(self, work):
        if work.owner:
            self.former_owners.append(work.owner)
        work.owner = None

    def cancel(self, work):
        if not work.ending and not work.is_marked:
            work.is_marked = True
            if not work.owner:
                self.end(work, "cancelled")
            for child in self.live(parent=work):
                self.cancel(child)

    def end(self, work, ending, displaced=False):
        work.ending = ending
        self.disown(work)
        is_retryable = not work.is_marked and (displaced or work.kind == "turn")
        for result in self.claims(work):
            result.claimed_by = None
            if ending == "completed":
                result.consumers.append(work.id)
            elif not is_retryable:
                result.is_suppressed = True
        for child in [child for child in self.work if child.parent is work]:
            if child.is_pending:
                child.consumers.append(work.id)
            self.cancel(child)
        if (parent := work.parent) and parent.ending:
            work.consumers.append(parent.id)
        elif parent and parent.is_joining and not self.live(parent=parent):
            self.end(parent, "completed")


def step(when=lambda model: True, **strategies):
    """An async rule. With `twice`, each script that it calls loses its first reply and is sent again."""

    def decorate(action):
        def run(self, twice, **arguments):
            self.runner.run(self.take_step(action(self, **arguments), twice))

        run.__name__ = action.__name__
        return precondition(lambda self: when(self.model))(rule(twice=st.booleans(), **strategies)(run))

    return decorate


def one_of(choices, pick):
    return choices[pick % len(choices)]


class Machine(RuleBasedStateMachine):
    def __init__(self, server):
        super().__init__()
        self.runner, self.engine, self.model = asyncio.Runner(), Engine(server, **SETTINGS), Model()
        self.store, self.is_sound, self.twice = self.engine.store, True, False
        self.job = self.engine.declare("sturdy", recoveries=1000)
        self.engine.app.continuation()(lambda turn: None)
        self.continuation = self.engine.runtime.declared("continuation:default", "1")
        call = self.store.call

        async def call_again(name, args):
            if self.twice:
                await call(name, args)
            return await call(name, args)

        self.store.call = call_again

    async def take_step(self, action, twice):
        self.is_sound, self.twice = False, twice
        await action
        self.twice = False
        await self.engine.timers()
        await self.compare()
        self.is_sound = True

    async def compare(self):
        records = await asyncio.gather(*(self.engine.inspector.record(work.id) for work in self.model.work))
        for work, record in zip(self.model.work, records, strict=True):
            assert (record.execution_status if record.is_terminal else None) == work.ending
            assert bool(record.owner_lease) == bool(work.owner)
            assert ([record.delivered_claim_id] if record.delivered_claim_id else []) == work.consumers
            assert (record.delivery_claim and record.delivery_claim.claim_id) == (
                work.claimed_by and work.claimed_by.id
            )
        statuses = [one.delivery_status if one.is_terminal else one.execution_status for one in records]
        for status in ("accepted", "starting", "running", "waiting", "undelivered"):
            assert (status, await self.engine.inspector.search(status=status).count()) == (
                status,
                statuses.count(status),
            )

    @step(session=sessions, count=st.integers(1, 3))
    async def accept(self, session, count):
        for attempt in await self.engine.app.session(session).delegate_many(self.job, range(count)):
            self.model.work.append(Work(attempt.id, session))

    @step(Model.owned, pick=picks, detach=st.sampled_from([False, False, True]))
    async def delegate(self, pick, detach):
        parent = one_of(self.model.owned(), pick)
        item = {"id": new_id("att"), "input": "1", "identity": new_id("call")}
        request = {"session_id": parent.session, "spec": unwrap(self.job).spec(), "items": [item], "remaining": 1}
        with pytest.raises(Stopping) if parent.is_marked else nullcontext():
            assert await self.store.accept(parent.owner.fence, detach=detach, **request) == [item["id"]]
            is_child = parent.kind == "job" and not detach
            self.model.work.append(Work(item["id"], parent.session, parent=parent if is_child else None))

    @step(Model.live, kind=st.sampled_from(["job", "continuation"]))
    async def dequeue(self, kind):
        await self.take(kind) or await self.take("job")

    async def take(self, kind):
        ready = {work.id: work for work in self.model.live(kind=kind, owner=None, is_joining=False)}
        owner = await self.engine.dequeue(self.job if kind == "job" else self.continuation)
        assert bool(owner) == bool(ready)
        if not owner:
            return None
        work = ready[owner.attempt_id]
        work.owner, work.has_started = owner, True
        if kind == "continuation":
            causes = {cause.attempt_id for cause in CAUSES.validate_json(owner.assignment["attachment"])}
            assert causes and causes <= {result.id for result in self.model.claims(work)}
        return work

    @step(Model.owned, pick=picks, succeeds=st.booleans(), repeats=st.integers(1, 2))
    async def commit(self, pick, succeeds, repeats):
        await self.finish(one_of(self.model.owned(), pick), succeeds, repeats)

    @step(lambda model: model.live(kind="job", owner=None, is_joining=False), repeats=st.integers(1, 2))
    async def claim_and_commit(self, repeats):
        await self.finish(await self.take("job"), True, repeats)

    async def finish(self, work, succeeds, repeats=1):
        model, owner = self.model, work.owner
        if work.kind != "job":
            owner.root.appends["reply"] = [{"text": f'"{result.id}"', "system": False} for result in model.claims(work)]
        status = await (owner.succeed(work.id * repeats) if succeeds else owner.fail())
        joins = succeeds and model.live(parent=work)
        if work.is_marked and (not succeeds or joins or work.kind != "job"):
            model.end(work, "cancelled")
        elif joins:
            work.is_joining = True
            model.disown(work)
        else:
            if succeeds:
                model.transcripts[work.session] += [result.id for result in model.claims(work)]
            model.end(work, "completed" if succeeds else "failed")
        assert status == (work.ending or "waiting")

    @step(lambda model: model.former_owners, pick=picks)
    async def commit_as_a_former_owner(self, pick):
        with pytest.raises((Fenced, Conflict)):
            await one_of(self.model.former_owners, pick).succeed("too late")

    @step(lambda model: [work for work in model.owned() if work.kind != "turn"], pick=picks)
    async def retry(self, pick):
        work = one_of([work for work in self.model.owned() if work.kind != "turn"], pick)
        with suppress(Fenced):
            await self.store.retry(work.owner.fence, delay=0, reason="retry")
        self.model.disown(work)
        if work.is_marked:
            self.model.end(work, "cancelled")

    @step(lambda model: model.work, victims=st.sets(picks))
    async def lose(self, victims):
        """A lease length passes, and with it every grace period and every hold."""
        model = self.model
        lost = [work for index, work in enumerate(model.owned()) if index in victims]
        await self.engine.lapse(sparing=[work.owner for work in model.owned() if work not in lost])
        for work in model.owned():
            if work.is_marked:
                model.end(work, "cancelled")
            elif work in lost and work.kind == "turn":
                model.end(work, "failed")
            elif work in lost:
                model.disown(work)
        for work in model.work:
            work.is_held = False

    @step(lambda model: model.work, pick=picks)
    async def cancel(self, pick):
        work = one_of(self.model.work, pick)
        await self.engine.app.attempt(work.id).cancel()
        self.model.cancel(work)

    @step(lambda model: len(model.work) > 3, session=sessions, deletes=st.booleans())
    async def end_session(self, session, deletes):
        model, handle = self.model, self.engine.app.session(session)
        await (handle.delete() if deletes else handle.cancel())
        for work in [work for work in model.work if work.session == session]:
            work.is_suppressed = True
            model.cancel(work)
            if deletes:
                model.disown(work)
                model.work.remove(work)
        if deletes:
            model.transcripts[session] = []

    @step(lambda model: model.work, pick=picks, session=sessions)
    async def wait(self, pick, session):
        """A session reads a result, or holds it if it is still to come. It may be another parent's."""
        work, consumer = one_of(self.model.work, pick), {"session_id": session, "claim_id": new_id("wait")}
        await self.store.collect(ids=[work.id], **consumer)
        results = await self.store.collect(ids=[work.id], results=True, **consumer)
        assert [result["status"] for result in results] == ([work.ending] if work.ending else [])
        if work in self.model.inbox(session):
            work.consumers.append(consumer["claim_id"])
        elif not work.ending and work.session == session:
            work.is_held = True
        if work.kind == "job" and work.ending == "completed" and not work.is_expired:
            assert await self.engine.app.attempt(work.id).result() in (work.id, work.id * 2)

    @step(Model.owned, pick=picks)
    async def read(self, pick):
        """An owner reads every result. Only its own children, or a turn's session's results, become its own."""
        model, reader = self.model, one_of(self.model.owned(), pick)
        taken = await self.store.consume(reader.owner.fence, ids=[work.id for work in model.work])
        for work in model.work:
            if reader.kind != "job" and work in model.inbox(reader.session):
                model.claim(work, reader)
            elif work.parent is reader and work.is_pending:
                work.consumers.append(reader.id)
        assert list(taken) == [w.id for w in model.work if w.claimed_by is reader or w.consumers == [reader.id]]

    @step(session=sessions, interrupt=st.booleans())
    async def turn(self, session, interrupt):
        await self.open_turn(session, interrupt)

    async def open_turn(self, session, interrupt):
        model, lease, active = self.model, Lease(self.store), self.model.turn(session)
        names = {"session_id": session, "turn_id": new_id("turn")}
        spec = TURN | {"explicit": True}
        assignment = await self.store.open_turn(
            **names, process="client", token=lease.token, spec=spec, interrupt=interrupt
        )
        assert bool(assignment) == (interrupt or not active or not active.has_started)
        if not assignment:
            return await self.store.leave_turn(**names)
        if active:
            model.end(active, "cancelled", displaced=True)
        turn = Work(
            names["turn_id"],
            session,
            "turn",
            owner=PlayedOwner(self.engine.runtime, lease, assignment),
            has_started=True,
        )
        model.work.append(turn)
        taken = await self.store.consume(lease.fence, ids=[result["attempt_id"] for result in assignment["pending"]])
        assert sorted(taken) == sorted(result.id for result in model.inbox(session))
        for result in model.inbox(session):
            model.claim(result, turn)
        return turn

    @step(lambda model: model.inbox("a") or model.inbox("b"))
    async def continue_sessions(self):
        """Admits for the sessions that the sweep's index names, so a result that it has forgotten is missed."""
        engine, model = self.engine, self.model
        await engine.publish(self.continuation)
        for sid in engine.client.zrange(f"{engine.prefix}due:default", 0, -1):
            await admit(self.store, engine.runtime.link.catalogue, sid, "default")
        for session in model.transcripts:
            due = [result for result in model.inbox(session) if not result.is_suppressed and not result.is_held]
            page = await engine.inspector.page(session_id=session, status="open", limit=1000)
            turns = [record.attempt_id for record in page.records if record.kind == "turn"]
            if due and not model.turn(session):
                assert len(turns) == 1
                model.work.append(turn := Work(turns[0], session, "continuation"))
                for result in due:
                    model.claim(result, turn)
            active = model.turn(session)
            assert turns == ([active.id] if active else [])

    @step(lambda model: any(work.ending for work in model.work))
    async def expire(self):
        """Content may go unless it is needed, and a record only after its content."""
        await self.engine.expire()
        for work in list(self.model.work):
            is_needed = not work.ending or work.claimed_by or (work.parent and not work.parent.ending)
            try:
                is_expired = (await self.engine.inspector.record(work.id)).retention_status == "expired"
            except NotFound:
                assert work.is_expired and not is_needed
                self.model.work.remove(work)
            else:
                assert is_expired == work.is_expired or not is_needed
                work.is_expired = is_expired

    async def drain(self):
        """Ends all work, and gives each session a last turn."""
        model = self.model
        while model.live():
            await self.take("job") or await self.take("continuation")
            await self.finish(model.owned()[-1], succeeds=True)
            await self.engine.timers()
        for session in model.transcripts:
            await self.finish(await self.open_turn(session, interrupt=False), succeeds=True)

    async def audit(self):
        await self.take_step(self.drain(), twice=False)
        assert all(len(work.consumers) == 1 for work in self.model.work if work.kind == "job")
        for session, expected in self.model.transcripts.items():
            stored = await self.engine.app.session(session).transcript()
            assert stored == expected
            assert len(set(stored)) == len(stored)
        for days in (1, 1, 91):
            await self.engine.expire(after=days * DAY)
        assert self.engine.lasting_keys() == set()
        assert await self.engine.artifact_bytes() == 0

    def teardown(self):
        try:
            if self.is_sound:
                self.runner.run(self.audit())
        finally:
            self.engine.close()
            self.runner.close()


@pytest.mark.timeout(20 * EXAMPLES)
def test_no_result_is_lost_or_consumed_twice_and_no_key_is_left(redis):
    run_state_machine_as_test(lambda: Machine(redis), settings=seeded(EXAMPLES, stateful_step_count=40))
