"""What the fixture of format 2 must hold, and what its writer and its tests share."""

import json
import re
import time
from base64 import b64decode, b64encode
from collections import defaultdict

from depute.tasks.journal.stamps import Stamp
from tests.compatibility import dumps
from tests.compatibility.test_format_1 import FORMAT_2_KEYS
from tests.support.fleet import ROOT
from tests.tasks.commands.repositories import git

# New fields and encodings in keys that format 1 has too: the kind of key, and a pattern for its value as JSON.
CONTENTS = {
    "an ordered journal": ("journal:", r'"@/[^"]*": "\{[^}]*position'),
    "a call that the function cancelled": ("journal:", "abandoned"),
    "a step that was tried again": ("journal:", "#restart"),
    "a step under way": ("journal:", "#begun"),
    "a snapshot of a worktree": ("journal:", "#snapshot"),
    "a compressed step": ("journal:", "~zstd:"),
    "a step in an object": ("journal:", "~object:"),
    "a compressed input": ("content:", "~zstd:"),
    "an input in an object": ("content:", "~object:"),
    "a result in an object": ("artifact:", "~object:"),
    "a checkpoint in an object": ("checkpoints:", "~object:"),
    "a compressed entry of a transcript": ("transcript:", "~zstd:"),
    "an entry of a transcript in an object": ("transcript:", "~object:"),
    "an archived journal": ("journal:", "archive"),
    "archived output": ("output:", "archive"),
    "a retry": ("attempt:", "retry_of"),
    "a later iteration": ("attempt:", "iteration"),
    "an attempt under a process's lease": ("attempt:", "by_process"),
    "the attempt that a queued tick waits for": ("attempt:", "holds_up"),
    "an attempt of a rewound turn": ("attempt:", "is_rewound"),
    "a rewind under way": ("session:", "rewinding"),
    "a watch": ("session:", "watches"),
    "the question of a budget": ("question:", "meter"),
    "a receive": ("question:", "signal"),
    "refs to remove from a git remote": ("litter:", "remote"),
    "a backlog that was shared out": ("rung", "/dealt"),
    "a steering message that its turn has read": ("attempt:", "followers"),
    "a result that a turn has claimed": ("attempt:", "claimed_in"),
    "a budget that was granted again": ("attempt:", "grants"),
    "a child's branch that its parent has fetched": ("attempt:", "branches"),
    "a branch on a git remote": ("attempt:", "remote_ref"),
    "a worktree made from a parent's snapshot": ("attempt:", "parents_snapshot"),
    "a worktree that a child shares": ("attempt:", "is_shared"),
    "a node that runs in a thread": ("attempt:", "blocking"),
    "a node whose thread outlived its time-out": ("run:", "left_behind"),
    "a signal that its receiver has yet to read": ("question:", "signal_sequence"),
    "a skipped tick": ("schedule:", "misses"),
    "the metadata of a session that a tick will make": ("schedule:", "metadata"),
    "the result of a tick": ("session:", "last_scheduled"),
    "what a turn has lent before its commit": ("layout:", "is_removed"),
    "a limit that cools down": ("gate:", "cool_until"),
    "a window of cost": ("gate:", "cost_at"),
    "a reservation inside another": ("reservation:", "is_nested"),
    "a settled reservation": ("reservation:", "is_settled"),
    "the reservation of a step that only waits": ("reservation:", "is_lent"),
    "a step that waits to take back what it lent": ("reservation:", r"\\udca4back"),  # MessagePack for that whole word
    "an owner whose replay has diverged": ("attempt:", "has_diverged"),
    "an owner that waits for its git remote": ("attempt:", "stalled_on"),
    "a lease that is listed for clients of format 1": ("attempt:", "is_listed"),
    "indexes that were rebuilt after format 1 wrote": ("meta", "indexed"),
    "the time of the first lease": ("meta", "first_lease_at"),
    "a worktree that has moved, and lacks its files": ("attempt:", "has_moved"),
    "a worktree whose repository no worker has": ("attempt:", "unplaced_at"),
    "a worktree with a setup": ("attempt:", r"\\udca5setup"),
    "what a displaced turn had seen": ("attempt:", r"\\udca4seen"),
    "a suppression that spares scheduled work": ("session:", "scheduled_before"),
    "a run of a rewound turn": ("run:", "is_rewound"),
}
# How the source names a kind of call in a journal: `owner.identify("sleep")`, or "/#deadline" in an identity.
CALL = re.compile(r'(?:(?:identify|act|observe|group|uncounted)\(\s*"|/#)(\w+)')
CALLS_IN_NO_FIXTURE = {
    *("again", "cancel", "delete", "history", "milestone", "record", "restore", "status", "steer"),  # format 1's
    "setup",  # only a scope, which is never stored
}


def lua(name):
    return (ROOT / f"store/lua/lib/{name}.lua").read_text()


def timers():
    """The kinds that format 2 adds."""
    source = lua("timer_handlers")
    kinds = {*re.findall(r"^  (\w+) = function", source, re.M), *re.findall(r"^function handlers\.(\w+)", source, re.M)}
    earlier = set(re.findall(r"(\w+) = true", lua("timers")))
    assert earlier < kinds, "the handlers are no longer written as this expects"
    return kinds - earlier


def by_kind(rows):
    """All the values of each kind of key, as one text."""
    values = defaultdict(str)
    for row in rows:
        values[re.sub(r":.*", ":", row["key"].removeprefix(dumps.PREFIX), flags=re.S)] += json.dumps(row["value"])
    return dict(values)


def missing(rows):
    """The keys, timers, fields of stamps and contents of format 2 that the rows lack."""
    values, patterns = by_kind(rows), dict(re.findall(r'^  (\w+) = .*?"(.+?)"', lua("keys"), re.M))
    fields = set(re.findall(r'"(\w+)\\":', values.get("journal:", "")))
    return [
        *(f"the key {name}" for name in sorted(FORMAT_2_KEYS) if patterns[name] not in values),
        *(f"the timer {kind}" for kind in sorted(timers()) if f'"{kind}:' not in values.get("timers-2", "")),
        *(f"a stamp with {name}" for name in sorted(Stamp.__optional_keys__ - fields)),
        *(what for what, (kind, pattern) in CONTENTS.items() if not re.search(pattern, values.get(kind, ""))),
    ]


def missing_calls(rows):
    """The kinds of calls that the source can put in a journal, and that the rows lack."""
    files = [*(ROOT / "tasks").rglob("*.py"), *(ROOT / "src/depute/integrations").rglob("*.py")]
    kinds = {kind for path in files for kind in CALL.findall(path.read_text())}
    return sorted(kinds - CALLS_IN_NO_FIXTURE - set(re.findall(r"/#(\w+)", by_kind(rows)["journal:"])))


def load_app(fleet, at, name="format_2", **settings):
    """The app, with the store's clock at that millisecond, and a folder as its object store."""
    (fleet.folder / "bucket").mkdir(exist_ok=True)
    fleet.monkeypatch.setenv("FIXTURE_CLOCK_SHIFT", str(at - round(time.time() * 1000)))
    return fleet.load(name, blob_url=(fleet.folder / "bucket").as_uri(), **settings)


async def fence_of(fleet, attempt_id):
    """The fence of the attempt's owner, with which to call a script in place of a worker that was killed."""
    lease = (await fleet.app.attempt(attempt_id).record()).owner_lease
    owned = next(row for row in dumps.dump(fleet.redis.url) if row["key"].endswith(f"owned:{lease.host_instance_id}"))
    (token,) = [token for token, id in owned["value"].items() if id == attempt_id]
    return {"attempt_id": attempt_id, "generation": lease.fencing_generation, "token": token}


def clone(folder, source):
    """Makes the git remote from `source`, and the worker's clone of it. Neither names a folder of this machine."""
    git(folder, "clone", "--mirror", source, "remote.git")
    git(folder, "clone", "--branch", "main", "remote.git", "repo")
    git(folder / "repo", "remote", "set-url", "origin", "../remote.git")


def objects(folder):
    return sorted(path for path in (folder / "bucket").rglob("*") if path.is_file())


def dump_files(folder):
    """What the work keeps outside Redis: its objects, and its git remote."""
    git(folder / "remote.git", "bundle", "create", "../remote.bundle", "--all")
    paths = [*objects(folder), folder / "remote.bundle"]
    return {str(path.relative_to(folder)): b64encode(path.read_bytes()).decode() for path in paths}


def load_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b64decode(content))
    clone(folder, "remote.bundle")
