import asyncio
import mmap
import random
import re
import shutil
import time
from importlib.resources import files

import psutil
import pytest
from redis.asyncio import Redis

from chaos.checker import KINDS
from chaos.clock import Clock
from chaos.faults import FAULTS, schedule
from chaos.losses import AppendOnlyFile, read_loss, sift
from chaos.mutations import MUTATIONS, mutate
from chaos.observations import Audited, Began, Ended, Line, Loss, Reader, Up, note
from chaos.proxy import Proxy
from chaos.references import kept_references
from chaos.soak import anonymous_mib, trends
from depute.store.bucket import Bucket
from depute.store.packing import Reference, digest_of
from tests.support.waiting import until


def test_a_line_that_a_kill_tore_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setenv("CHAOS_FOLDER", str(tmp_path))
    (tmp_path / "observations").mkdir()
    (tmp_path / "observations/dead.jsonl").write_text('["Up", ["first"], 0, 0]\n["Up", "to')
    reader = Reader(tmp_path)
    assert [line.event for line in reader.news()] == [Up("first")]
    note(Up("second"))
    assert [line.event for line in reader.news()] == [Up("second")]


def test_a_seed_fixes_a_schedule_that_has_every_fault():
    first, again, other = (list(schedule(seed, 180, 20, list(FAULTS))) for seed in (1, 1, 2))
    assert first == again != other
    assert len(first) == 60
    assert {blow.kind for blow in first[: len(FAULTS)]} == set(FAULTS)


def test_every_check_has_a_mutation():
    assert {mutation.violation for mutation in MUTATIONS.values()} == set(KINDS)


@pytest.mark.parametrize(
    "mutation", [one for some in MUTATIONS.values() for one in some.edits], ids=lambda one: one.file
)
def test_a_mutation_applies_and_fails_loudly_without_its_target(mutation, tmp_path):
    source, copy = files("depute") / mutation.file, tmp_path / mutation.file
    copy.parent.mkdir(parents=True)
    shutil.copy(source, copy)
    mutate(tmp_path, mutation)
    assert copy.read_text() != source.read_text()
    copy.write_text("return {}")
    with pytest.raises(LookupError, match="0 matches"):
        mutate(tmp_path, mutation)


async def test_the_proxy_drops_a_reply_only_after_its_script_has_run(redis):
    proxy = Proxy(redis.folder / "redis.sock", random.Random(1))
    proxy.chance_of_loss = 1
    sha = redis.client.script_load("return {redis.call('INCR', 'runs')}")
    replies, requests = await asyncio.open_connection("127.0.0.1", await proxy.start())
    requests.write(f"EVALSHA {sha} 0\r\n".encode())
    assert await replies.read() == b""
    assert (redis.client.get("runs"), proxy.replies_lost) == ("1", 1)
    requests.close()
    proxy.close()


async def test_a_late_request_arrives_after_its_sender_was_cut_off(redis):
    proxy = Proxy(redis.folder / "redis.sock", random.Random(1))
    proxy.to_be_late = {"counts": re.compile(b"INCR")}
    replies, requests = await asyncio.open_connection("127.0.0.1", await proxy.start())
    requests.write(b"INCR runs\r\n")
    assert await replies.read() == b""
    await until(lambda: redis.client.get("runs") == "1")
    assert (proxy.were_late, proxy.to_be_late) == (["counts"], {})
    requests.close()
    proxy.close()


async def test_every_reference_in_redis_is_held_against_its_object(redis, tmp_path):
    bucket, client, prefix = Bucket(tmp_path.as_uri(), "a"), redis.client, "depute:{a}:"
    sound, missing, damaged, due, unknown = names = ["aa", "bb", "cc", "dd", "ee"]
    texts = {name: str(Reference(5, name, digest_of(b"frame"))) for name in names}
    for name in (sound, damaged, due, unknown):
        await bucket.put(name, b"other" if name == damaged else b"frame")
    client.hset(f"{prefix}object-uses", mapping={sound: 1, missing: 1, damaged: 1, due: 0})
    client.zadd(f"{prefix}unused-objects", {due: 1})
    client.mset({f"{prefix}attempt:{n}": "of no interest" for n in range(1000)})
    client.set(f"{prefix}artifact", texts[sound])
    client.hset(f"{prefix}journal", "step", texts[missing])
    client.rpush(f"{prefix}transcript", "{}", texts[damaged])
    client.zadd(f"{prefix}chunks", {f"0 {texts[due]}": 1})
    client.hset(f"{prefix}content", "input", texts[unknown])

    async with Redis(unix_socket_path=str(redis.folder / "redis.sock"), decode_responses=True) as connection:
        kept = await kept_references(connection, bucket)

    assert {one.name: one.problem for one in kept} == {
        sound: None,
        missing: "is missing or damaged",
        damaged: "is missing or damaged",
        due: "is due to be deleted",
        unknown: "is due to be deleted",
    }


KEPT, LOST = "att_" + "1" * 20, "att_" + "2" * 20


def resp(*words):
    return f"*{len(words)}\r\n".encode() + b"".join(f"${len(word)}\r\n{word}\r\n".encode() for word in words)


def test_a_loss_names_only_what_was_written_in_the_piece_that_was_cut_off(tmp_path):
    folder, upload = tmp_path / "appendonlydir", "ab" * 12
    folder.mkdir()
    (folder / "appendonly.aof.manifest").write_text("file base seq 1 type b\nfile log seq 1 type i\n")
    kept = resp("MULTI") + resp("SET", f"depute:{{a}}:attempt:{KEPT}", "x") + resp("EXEC")
    straddling = resp("MULTI") + resp("HSET", "depute:{a}:owned:process", "token", LOST)
    (folder / "log").write_bytes(kept + straddling)
    file = AppendOnlyFile(tmp_path)
    with (folder / "log").open("ab") as log:
        log.write(resp("SET", f"depute:{{a}}:attempt:{LOST}", f"a child of {KEPT}"))
        log.write(resp("HINCRBY", "depute:{a}:object-uses", "cd" * 12, "1"))
        log.write(resp("HINCRBY", "depute:{a}:object-uses", upload, "0") + resp("EXEC"))

    assert read_loss(file.cut_back(), 10, 11) == Loss(10, 11, [upload, LOST], ["token"])
    assert (folder / "log").read_bytes() == kept


@pytest.mark.parametrize(
    ("attempt", "asked_at", "noted_at", "owner", "is_void"),
    [
        pytest.param(LOST, 10.2, 10.3, (), True, id="an answer in the window"),
        pytest.param(LOST, 9, 15, (), True, id="one that may have come from it"),
        pytest.param(LOST, 9, 9.9, (), False, id="one before it"),
        pytest.param(LOST, 11.1, 11.2, (), False, id="one after it"),
        pytest.param(KEPT, 10.2, 10.3, (), False, id="one about an attempt that lost nothing"),
        pytest.param(LOST, 15, 15, (LOST, "old"), True, id="a line of an owner whose writes were lost"),
        pytest.param(LOST, 15, 15, (LOST, "lost"), True, id="of one whose lease was lost"),
        pytest.param(LOST, 15, 15, (LOST, "new"), False, id="of the next owner"),
    ],
)
def test_a_loss_voids_what_may_rest_on_it_and_no_more(attempt, asked_at, noted_at, owner, is_void):
    loss, began = Line(Loss(10, 11, [LOST], ["lost"]), 10, 11), Line(Began(LOST, "s", 1, 5), 5, 5, (LOST, "old"))
    observations = sift([loss, began, Line(ended := Ended(attempt, "completed"), asked_at, noted_at, owner)])
    assert (observations.of(Ended), observations.ever(Ended)) == ([] if is_void else [ended], [ended])
    assert observations.of(Began) and observations.of(Loss)


def test_a_lost_write_to_a_run_voids_what_its_attempt_saw():
    run = "run_" + "3" * 20
    events = [Loss(10, 11, [run], []), Ended(LOST, "completed")]
    observations = sift([Line(Audited(LOST, run=run), 20, 20), *(Line(event, 10, 11) for event in events)])
    assert not observations.of(Ended)


def test_a_time_that_redis_showed_twice_stands_for_both_moments(tmp_path):
    clock = Clock(tmp_path)
    shown, at = time.time(), time.monotonic()
    clock.move(-3)
    assert (tmp_path / "clock").read_text() == "-3\n"
    assert clock.when(shown) == pytest.approx((at, at + 3), abs=0.5)
    assert clock.when(shown + 100) == pytest.approx((at + 103, at + 103), abs=0.5)


def test_a_soak_fails_on_steady_growth_but_not_on_warming_up_or_a_spike():
    series = {
        ("leaky", "anonymous MiB"): [80 + n / 20 for n in range(100)],
        ("leaky", "threads"): [9 + n // 10 for n in range(100)],
        ("warming", "anonymous MiB"): [min(60 + n, 80) for n in range(100)],
        ("spiky", "descriptors"): [20] * 95 + [200] * 5,
    }
    assert [trend.is_flat for trend in trends(series)] == [False, False, True, True]


@pytest.mark.parametrize(("access", "counted"), [(mmap.ACCESS_READ, 0), (mmap.ACCESS_COPY, 64)])
def test_the_soak_counts_the_pages_that_a_process_wrote_and_not_those_of_its_files(tmp_path, access, counted):
    (path := tmp_path / "file").write_bytes(bytes(64 * 2**20))
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=access) as pages:
        before = anonymous_mib(psutil.Process())
        for place in range(0, len(pages), mmap.PAGESIZE):
            if pages[place] == 0 and access == mmap.ACCESS_COPY:
                pages[place] = 1

        assert anonymous_mib(psutil.Process()) - before == pytest.approx(counted, abs=16)
