"""Plays random conversations on the real scripts, some calls twice, and checks what must hold of any of them."""

import os
import random
from collections import Counter
from contextlib import suppress

import pytest

from depute import Conflict
from depute.records.errors import Fenced, Stopping
from depute.records.names import new_id
from depute.store.bindings.attempts import Compaction
from depute.tasks.core.leases import Lease
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.delivery.continuations import admit
from depute.tasks.delivery.events import end_cursor
from tests.store.test_state_machine import TURN
from tests.support.engine import DAY, PlayedOwner

SEEDS = range(int(os.environ.get("CONVERSATIONS", "12")))


class Conversation:
    """A turn appends the ids of the results that it has claimed. A summary lists all that it covers."""

    def __init__(self, engine, seed):
        self.engine, self.store, self.session, self.dice = engine, engine.store, engine.session, random.Random(seed)
        engine.app.continuation()(lambda turn: None)
        self.handler = engine.runtime.declared("continuation:default", "1")
        self.owner, self.cursor, self.shown = None, None, []
        self.sent, self.steering, self.withdrawn = {}, set(), set()
        self.turns, self.first_of, self.starts, self.started_by, self.dropped = [], {}, {}, {}, set()
        call = self.store.call

        async def sometimes_twice(name, args):
            if not name.startswith("read") and self.dice.random() < 0.3:
                with suppress(Conflict):
                    await call(name, args)
            return await call(name, args)

        self.store.call = sometimes_twice

    async def serve(self):
        await self.engine.publish(self.handler)
        self.engine.client.zadd(f"{self.engine.prefix}profiles", {"default": 2**50})

    async def send(self):
        text, how = f"m{len(self.sent)}", self.dice.choice(["queue", "queue", "interrupt", "steer"])
        self.sent[text] = await self.session.send(text, if_busy=how)
        if how == "steer":
            self.steering.add(text)

    async def withdraw(self):
        for text, turn in self.sent.items():
            record = await turn.record()
            if record.waiting_reason == "turn" and turn.id not in self.first_of:
                self.withdrawn.add(text)
                return await turn.cancel()

    async def retry(self):
        for turn in self.turns[-1:]:
            with suppress(Conflict):
                latest = [one for one, first in self.first_of.items() if first == turn][-1]
                self.first_of[(await self.engine.app.attempt(latest).retry()).id] = turn

    async def stop(self):
        await self.session.stop()

    async def rewind(self):
        if self.starts:
            to = self.dice.choice(list(self.starts))
            first = self.turns.index(self.starts[to])
            await self.session.rewind(to)
            await self.follow()
            self.dropped |= set(self.turns[first:])

    async def start_turn(self):
        for sid in self.engine.client.zrange(f"{self.engine.prefix}due:default", 0, -1):
            await admit(self.store, self.engine.runtime.link.catalogue, sid, "default")
        self.owner = (owner := await self.engine.dequeue(self.handler)) or self.owner
        return owner

    async def open_explicit(self):
        lease, names = Lease(self.store), {"session_id": "chat", "turn_id": new_id("turn")}
        options = {"process": "client", "token": lease.token, "spec": TURN | {"explicit": True}}
        if assignment := await self.store.open_turn(**names, **options, interrupt=self.dice.random() < 0.5):
            self.owner = PlayedOwner(self.engine.runtime, lease, assignment)
        else:
            await self.store.leave_turn(**names)

    async def delegate(self):
        item = {"id": new_id("att"), "input": "1", "identity": new_id("call")}
        spec = unwrap(self.engine.job).spec()
        await self.store.accept(self.owner.fence, session_id="chat", spec=spec, items=[item], remaining=1)
        self.started_by[item["id"]] = self.owner.attempt_id

    async def read_steering(self):
        await self.store.read_messages(self.owner.fence, identity=new_id("call"))

    async def commit(self):
        owner, summary = self.owner, []
        taken = await self.store.consume(owner.fence, ids=list(self.started_by))
        if self.dice.random() < 0.3:
            await self.store.see_transcript(owner.fence, identity=new_id("call"))  # a summary is of what was read
            seen = (await self.store.prepare_compaction(owner.fence))["seen"]
            covered = str([*map(text_of, await self.session.transcript())]).replace("'", '"')
            summary = [Compaction(summary=[covered], seen=seen, surviving=0)]
            await self.read_steering()
        owner.root.appends["reply"] = [*summary, *({"text": f'"{one}"', "system": False} for one in taken)]
        await owner.succeed()

    async def fail(self):
        await self.store.stamp(self.owner.fence)
        await self.owner.fail()

    async def back_off(self):
        if not self.owner.is_explicit_turn:
            await self.store.retry(self.owner.fence, delay=0, reason="retry")

    async def finish_job(self):
        if owner := await self.engine.dequeue():
            await owner.succeed()
        return owner

    async def follow(self):
        end = await end_cursor(self.engine.runtime, "chat")
        if end == self.cursor or not self.engine.client.keys(f"{self.engine.prefix}events:*"):
            return
        async for event in self.session.events(self.cursor):
            if event.kind == "turn" and event.type in ("started", "message") and event.attempt_id not in self.first_of:
                self.first_of[event.attempt_id] = event.attempt_id
                self.turns.append(event.attempt_id)
            if event.type == "rewound":
                self.shown = self.shown[: event.position]
                self.starts = {at: turn for at, turn in self.starts.items() if at < event.position}
            elif event.position is not None and event.position == len(self.shown):
                self.starts[event.position] = await self.active_at(event)
            elif event.position is not None and event.entries:  # the turns that displaced it now lie within it
                self.starts = {at: turn for at, turn in self.starts.items() if at <= event.position}
            self.shown += event.entries
            if event.cursor == end:
                self.cursor = end
                return

    async def active_at(self, event):
        """A message that steers may be the first entry of another turn."""
        view = await self.store.read_record(attempt_id=event.attempt_id)
        return self.first_of[view.get("follows", event.attempt_id)]

    async def play(self, action):
        with suppress(Fenced, Stopping):
            await action()
        await self.engine.timers()
        await self.follow()
        whole = await self.session.transcript()
        assert whole == self.shown
        view = await self.session.transcript(compacted=True)
        flat = [one for entry in view for one in (entry if isinstance(entry, list) else [text_of(entry)])]
        assert flat == [*map(text_of, whole)]
        assert max(Counter(flat).values(), default=1) == 1
        assert not [job for job in flat if self.first_of.get(self.started_by.get(job)) in self.dropped]

    async def play_at_random(self):
        of_anyone = [*2 * [self.send, self.start_turn, self.finish_job], self.withdraw, self.retry, self.stop]
        of_owners = [*2 * [self.delegate, self.commit], self.read_steering, self.fail, self.back_off]
        choices = [*of_anyone, self.rewind, self.open_explicit, *(of_owners if self.owner else ())]
        await self.play(self.dice.choice(choices))

    async def drain(self):
        while await self.finish_job():
            pass
        await self.play(self.commit if self.owner else self.follow)
        self.sent["last"] = await self.session.send("last")
        while await self.start_turn():
            await self.play(self.commit)


def text_of(entry):
    return entry["content"] if isinstance(entry, dict) else entry


@pytest.mark.parametrize("seed", SEEDS)
async def test_each_message_and_result_that_stands_is_in_the_transcript_once(make_engine, seed):
    engine = await make_engine()
    chat = Conversation(engine, seed)
    await engine.store.sync_settings("beat")
    await chat.serve()
    for _ in range(80):
        await chat.play_at_random()

    await chat.drain()

    stored = [*map(text_of, chat.shown)]
    standing = [text for text, turn in chat.sent.items() if text not in chat.withdrawn and turn.id not in chat.dropped]
    assert {text for text in stored if text in chat.sent} == set(standing)
    assert [text for text in stored if text in chat.sent and text not in chat.steering] == [
        text for text in standing if text not in chat.steering
    ]
    jobs = {job for job, turn in chat.started_by.items() if chat.first_of[turn] not in chat.dropped}
    assert {text for text in stored if text not in chat.sent} == jobs
    for days in (8, 8, 91):
        await engine.expire(after=days * DAY)
    assert engine.lasting_keys() <= {"profiles", "catalogue", "served", "gate:continuation:default"}
