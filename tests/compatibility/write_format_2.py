"""Writes format-2.jsonl through real workers and a real client, which it kills in the middle of their work.

    python -m tests.compatibility.write_format_2

Once format 2 is released that file never changes: a later format gets a fixture of its own.
"""

import asyncio
import os
import shutil
import signal
from datetime import UTC, datetime

from depute import Worktree
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.allowances import override
from depute.tasks.schedules.directing import Schedules
from tests.compatibility import format_2
from tests.compatibility.dumps import FORMAT_2, PREFIX, dump
from tests.compatibility.write_format_1 import Writer, main
from tests.support.waiting import pause, until, until_record
from tests.tasks.commands.repositories import git, make_repo

# The store's clock begins long ago, so anything that depends on today's date fails at once, and not next year.
BEGINS_AT = round(datetime(2025, 1, 15, 12, tzinfo=UTC).timestamp() * 1000)
# Enough for a watch, and for a rewind of two pages.
REWOUND = 51
# Enough for the review of a limit to take three pages.
TENANTS = 200
DONE, UNLOADED = {"execution_status": "completed"}, {"execution_status": "waiting", "owner_lease": None}
SETUP = ["sh", "-c", 'echo "set up $$" >> "$MARKS"']
WAIT = "import sys; from tests.apps.format_2 import app; app.sync.session('edited').wait(sys.argv[1:])"


class Format2Writer(Writer):
    def __init__(self, fleet):
        self.fleet, self.ids = fleet, {}
        fleet.monkeypatch.setenv("WRITING_FIXTURE", "1")
        # No lease lapses while this runs. The workers have another coalesce_seconds, so this process overrides theirs.
        slow = {"lease_seconds": 120, "takeover_seconds": 60, "sweep_seconds": 0.1, "coalesce_seconds": 1}
        self.work = format_2.load_app(fleet, BEGINS_AT, inline_result_bytes=400, **slow)
        self.app, self.runtime = self.work.app, unwrap(self.work.app)
        self.chat = self.app.session("chat", metadata={"tenant": "acme"})
        self.talk = self.app.session("talk", profile="reply")
        self.more = self.app.session("more")
        self.worktree = Worktree("repo", "main", remote="origin")
        format_2.clone(fleet.folder, make_repo(fleet.folder / "first", {"file": "zero\n"}))

    def worker(self, queue="depute", **settings):
        env = {f"DEPUTE_{name.upper()}": str(value) for name, value in ({"coalesce_seconds": 0} | settings).items()}
        return self.fleet.worker("-Q", queue, FIXTURE_HOST="worker", **env)

    async def stop(self, worker):
        worker.terminate()
        await self.fleet.until_exited(worker)

    def has(self, key):
        return self.fleet.redis.client.keys(PREFIX + key)

    def fields(self, name):
        return str(self.fleet.redis.client.hkeys(f"{PREFIX}journal:{self.ids[name]}"))

    async def until_stored(self, *keys):
        for key in keys:
            await until(lambda key=key: self.has(key), f"the key {key}")

    async def send(self, name, message, session=None, **options):
        turn = await (session or self.talk).send(message, key=name, **options)
        self.ids[name] = turn.id
        return turn

    async def expired(self):
        worker = await self.worker(retention_seconds=0, record_retention_seconds=0, archive_seconds=0)
        await (await self.app.session("old").delegate("scribe", "remembered", agent_id="ada")).result()
        await self.until_stored("idle-agents:*")
        await self.stop(worker)

    def upgraded(self):
        """Takes a sequence number as a client of format 1 does, which is the only trace that one need leave."""
        self.fleet.redis.client.hincrby(f"{PREFIX}meta", "sequence")

    async def archived(self):
        worker = await self.worker(archive_seconds=0, lease_seconds=10)  # what was busy is looked at a lease later
        await self.add("archived", "archived", until={"execution_status": "failed"})
        await (await self.send("long", "long")).result()
        await until(lambda: len(self.has("chunks:*")) == 2 and not self.has("idle"), "the archiving")
        await self.stop(worker)

    async def unplaced(self):
        """An agent's second attempt finds its clone gone. It is passed on once, and then waits for a sweep or two."""
        worker = await self.worker(lease_seconds=600, sweep_seconds=600)
        git(self.fleet.folder, "clone", "--branch", "main", "remote.git", "lost")
        git(self.fleet.folder / "lost", "remote", "set-url", "origin", "../remote.git")
        options = {"session": self.app.session("homeless"), "agent_id": "eve"}
        await self.add("placed", "sharer", worktree=Worktree("lost", "main", remote="origin"), until=DONE, **options)
        shutil.rmtree(self.fleet.folder / "lost")
        await self.add("unplaced", "sharer", until={"waiting_reason": "machine", **UNLOADED}, **options)
        await self.stop(worker)

    async def finished(self):
        await (await self.send("compact", "compact")).result()
        await (await self.talk.send("dropped")).result()
        await self.talk.rewind(4, key="edit")
        await self.add("large result", "echo", self.work.OBJECT, until=DONE)
        await self.add("failed", "fragile", until={"execution_status": "failed"})
        await self.add("spent", "limited", "spent", metadata={"tenant": "initech"}, until=DONE)

        deleted = self.app.session("deleted")
        await self.runtime.store.pause(name="echo", paused=True)
        await deleted.delegate_many("echo", map(str, range(20)))
        await self.runtime.store.pause(name="echo", paused=False)
        await deleted.delegate("editor", False, worktree=self.worktree)
        await deleted.wait()

    async def waiting(self):
        tally = await self.add("tally", "tally", 0)
        for amount in (3, 4):
            await tally.signal("add", amount)
        await until_record(tally, iteration=2, **UNLOADED)
        run = await self.chat.start("flow")
        self.ids["run"] = run.id
        await until_record(self.app.attempt((await run.status()).attempt_id), waiting_reason="signal", **UNLOADED)
        for name in ("asking", "granted"):
            await self.add(name, "spender", name, until=UNLOADED)
        await self.add("holder", "limited", "holder")
        await self.fleet.until_marked("holding holder")
        for name in ("called", "first in line", "second in line"):
            await self.add(name, "limited", name, until=UNLOADED)

    async def scheduled(self):
        await self.chat.schedule("stalled", "late", False, every=1)
        await self.chat.schedule("removed", "echo", self.work.OBJECT, every=self.work.LATER)
        await self.chat.schedule("weekly", "ticked", True, cron="0 7 * * MON", timezone="Europe/Oslo", overlap="queue")
        schedules = Schedules(self.runtime, "chat")
        await schedules.set_paused("weekly", True)
        self.ids["tick"] = await schedules.trigger("weekly", "first")
        await schedules.trigger("weekly", "second")
        await self.more.schedule("skipping", "ticked", True, every=1)
        await until(lambda: "misses" in format_2.by_kind(dump(self.fleet.redis.url))["schedule:"])
        await Schedules(self.runtime, "more").set_paused("skipping", True)
        await self.more.schedule("yearly", "echo", "a tick", cron="0 0 1 1 *")
        self.ids["ended tick"] = await Schedules(self.runtime, "more").trigger("yearly", "first")
        await until_record(self.app.attempt(self.ids["ended tick"]), **DONE)
        await self.until_stored("stalled:late")

    async def live(self):
        await self.add("racer", "racer")
        await self.add("bulky", "bulky", self.work.COMPRESSED)
        await self.add("graph", "graph", {"trail": []})
        await self.add("heir", "heir", session=self.talk, notify="none")
        await (await self.add("hooked", "hooked")).signal("paid", {"cents": 42}, key="payment")
        await self.add("editor", "editor", True, worktree=Worktree("repo", "main", remote="origin", setup=[SETUP]))
        await self.send("answering", "held reply")
        await self.send("stopped", "held stop", self.app.session("stopped", profile="reply"))
        for name in ("racer", "bulky", "graph", "heir", "hooked", "held reply", "held stop"):
            await self.fleet.until_marked(f"holding {name}")
        await self.fleet.until_marked("holding ticked", 2)
        await self.fleet.until_marked("edit two", 2)
        await self.send("steering", "hurry", if_busy="steer")
        await self.send("queued", "next")

        def has_all_that_comes_later():
            client = self.fleet.redis.client
            drafts = [client.get(f"{PREFIX}draft:{self.ids[name]}") or "" for name in ("answering", "stopped")]
            return all("Well, " in draft for draft in drafts) and "#begun" in self.fields("bulky")

        await until(has_all_that_comes_later)

    async def retried(self):
        await self.add("director", "director", session=self.more)
        await self.fleet.until_marked("holding director")
        failed = await self.more.delegate("patron")
        await until_record(failed, execution_status="failed")
        self.fleet.open_gate("retries hold")
        self.ids["patron"] = (await failed.retry(from_step="pay")).id
        for name in ("patron", "child of a step"):
            await self.fleet.until_marked(f"holding {name}")

    async def limited(self):
        await self.add("nester", "nester", session=self.more)
        for name in ("lender", "cooled", "impatient"):
            await self.add(name, name, session=self.more, until=UNLOADED)
        await self.add("granted before", "spender", "granted before", session=self.more, until=UNLOADED)
        await self.more.answer((await self.more.questions())[0].id, True)
        paused = self.app.session("paused")
        overspender = await self.add("overspender", "overspender", session=paused, until=UNLOADED)
        await paused.answer((await paused.questions())[0].id, True)
        await until_record(overspender, generation=2, **UNLOADED)
        for name in ("nester", "granted before"):
            await self.fleet.until_marked(f"holding {name}")

    async def planning(self):
        session = self.app.session("planned", profile="planner")
        await self.add("claimed", "echo", "news", session=session, notify="inbox", until=DONE)
        await self.send("planner", "plan", session)
        await until(lambda: "#delegate" in self.fields("planner"))
        await self.send("follower", "faster", session, if_busy="steer")
        self.fleet.open_gate("steered")
        await self.fleet.until_marked("holding planner")

    async def merging(self):
        await self.add("merger", "merger", session=self.more, worktree=self.worktree)
        await until(self.more.questions)
        self.ids["threaded"] = (await self.more.start("threaded")).id
        await until(lambda: "left_behind" in format_2.by_kind(dump(self.fleet.redis.url))["run:"])

    async def suppressed(self):
        """The session reaches its limit of continuations while the attempt of a tick is under way."""
        session = self.app.session("spared", profile="planner")
        await session.schedule("spared", "ticked", True, cron="0 0 1 1 *")
        self.ids["spared tick"] = await Schedules(self.runtime, "spared").trigger("spared", "first")
        await self.fleet.until_marked("holding ticked", 3)
        await until_record(await session.delegate("echo", "continued"), delivery_status="delivered")
        await self.add("suppressed", "echo", "one too many", session=session, until=DONE)
        await self.until_stored("suppressed")

    async def undone(self):
        session = self.app.session("undone")
        async with session.turn() as turn:
            await turn.append("dropped")
            self.ids["rewound run"] = (await turn.start("flow", delay=self.work.LATER)).id
        await session.rewind(0)

    async def crowded(self):
        """With no place left in its limit, a turn that is to compact its transcript waits halfway."""
        await override(self.runtime, "provider", None, {"concurrency": 1})
        await self.send("displaced", "compact", self.app.session("displaced", profile="reply"))
        await until_record(self.app.attempt(self.ids["displaced"]), waiting_reason="limit")

    async def displace(self):
        async with self.app.session("displaced").turn(interrupt=True) as turn:
            await turn.append("an aside")

    async def last_writes(self):
        """Each of these lasts only a moment in a worker, so the scripts are called here with the dead one's fences."""
        store = self.runtime.store
        racer, merger, editor, nester = [
            await format_2.fence_of(self.fleet, self.ids[name]) for name in ("racer", "merger", "editor", "nester")
        ]
        await store.note_divergence(racer)
        await store.stall(merger, detail="origin does not answer", reason="remote")
        place = {"host": "other", "repo": "/other/repo/.git", "path": f"/other/worktrees/{editor['attempt_id']}"}
        await store.enter_worktree(editor, place=place)
        held = [row for row in dump(self.fleet.redis.url) if f":reservation:{self.ids['nester']}/" in row["key"]]
        lent = [row["key"].rpartition("/")[2] for row in held if "is_lent" in row["value"]]
        await store.reserve(nester, name="back", try_id="back", limits=None, amounts=None, covered=None, around=lent)

    async def watched(self):
        session = self.app.session("edited")
        async with session.turn() as turn:
            await turn.append("kept")
        await self.add("watched", "echo", "held by a watch", session=session, delay=self.work.LATER)
        async with session.turn() as turn:
            await turn.append("dropped")
            attempts = await turn.delegate_many("echo", [""] * REWOUND, delay=self.work.LATER)
        ids = sorted(one.id for one in attempts)  # as a rewind goes through them
        self.ids["rewound"], self.ids["to be rewound"] = ids[0], ids[-1]
        client = self.fleet.spawn("-c", WAIT, self.ids["watched"], *ids, FIXTURE_HOST="client")
        await self.until_stored("watched:*")
        self.kill(client)

    async def break_a_connection(self):
        client = self.fleet.redis.client
        client.client_pause(60_000, all=False)
        calling = asyncio.create_task(self.runtime.store.pause(name="echo", paused=False))
        for blocked in await until(
            lambda: [one for one in client.client_list() if one["cmd"] == "evalsha" and "b" in one["flags"]]
        ):
            client.client_kill_filter(_id=blocked["id"])
        client.client_unpause()
        await calling

    async def unswept(self):
        """Each of these leaves a timer that is due at once. An override and an answer fire some timers themselves."""
        for number in range(TENANTS):
            await override(self.runtime, "tenant", str(number), {"concurrency": 9})
        await override(self.runtime, "narrow", None, {"concurrency": 2})
        (question,) = [one for one in await self.chat.questions() if one.attempt_id == self.ids["granted"]]
        await override(self.runtime, "tenant", None, {"cost": "6/d"})
        await pause(0.01)  # so that the review's second page comes first, and leaves no time for the budget's timer
        await self.chat.answer(question.id, True)

        await self.chat.unschedule("removed")
        await self.app.session("stopped").stop()
        await self.runtime.store.rewind(session_id="edited", to=1, key="of a caller that died after one call")
        self.ids["retry"] = (await self.app.attempt(self.ids["failed"]).retry(key="again")).id
        await self.add("ready", "echo", self.work.OBJECT)
        await self.add("late", "late", True)
        worker = await self.worker("late", work_dir=self.fleet.folder / "unused")
        await self.fleet.until_marked("holding late")
        self.kill(worker)

    async def write(self):
        await self.expired()
        self.upgraded()
        await self.archived()
        await self.unplaced()
        worker = await self.worker(unload_seconds=0.5, max_continuations=1)
        for part in (self.finished, self.waiting, self.scheduled, self.live):
            await part()
        for part in (self.retried, self.limited, self.planning, self.merging):
            await part()
        for part in (self.suppressed, self.undone, self.crowded, self.watched):
            await part()
        os.kill(worker.pid, signal.SIGKILL)  # its keeper lives to report that
        await self.until_stored("takeovers")
        await self.displace()
        await self.last_writes()
        await self.app.attempt(self.ids["lender"]).signal("go", "unread")
        await self.app.session("deleted").delete()
        await self.until_stored("litter:\\*")
        await self.break_a_connection()
        self.fleet.open_gate("no more sweeps")
        await self.unswept()

        rows, (seconds, _) = dump(self.fleet.redis.url), self.fleet.redis.client.time()
        assert not (missing := format_2.missing(rows)), f"the fixture would lack {', '.join(missing)}"
        (callback,) = {text.split()[1] for text, _ in self.fleet.marks() if text.startswith("callback ")}
        header = {"written_at": seconds * 1000 + self.runtime.store.clock_shift, "ids": self.ids, "callback": callback}
        return [header | {"files": format_2.dump_files(self.fleet.folder)}, *rows]


if __name__ == "__main__":
    asyncio.run(main(Format2Writer, FORMAT_2))
