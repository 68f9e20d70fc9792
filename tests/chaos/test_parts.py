import asyncio
import random
import shutil
from importlib.resources import files

import pytest

from chaos.faults import FAULTS, schedule
from chaos.mutations import MUTATIONS, mutate
from chaos.observations import Reader, Up, note
from chaos.proxy import Proxy
from chaos.soak import trends


def test_a_line_that_a_kill_tore_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setenv("CHAOS_FOLDER", str(tmp_path))
    (tmp_path / "observations").mkdir()
    (tmp_path / "observations/dead.jsonl").write_text('["Up", "first"]\n["Up", "to')
    reader = Reader(tmp_path)
    assert list(reader.news()) == [Up("first")]
    note(Up("second"))
    assert list(reader.news()) == [Up("second")]


def test_a_seed_fixes_a_schedule_that_has_every_fault():
    first, again, other = (list(schedule(seed, 180, 20, list(FAULTS))) for seed in (1, 1, 2))
    assert first == again != other
    assert len(first) == 60
    assert {blow.kind for blow in first[: len(FAULTS)]} == set(FAULTS)


@pytest.mark.parametrize("mutation", [one for some in MUTATIONS.values() for one in some], ids=lambda one: one.file)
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


def test_a_soak_fails_on_steady_growth_but_not_on_warming_up_or_a_spike():
    series = {
        ("leaky", "RSS MiB"): [80 + n / 20 for n in range(100)],
        ("leaky", "threads"): [9 + n // 10 for n in range(100)],
        ("warming", "RSS MiB"): [min(60 + n, 80) for n in range(100)],
        ("spiky", "descriptors"): [20] * 95 + [200] * 5,
    }
    assert [trend.is_flat for trend in trends(series)] == [False, False, True, True]
