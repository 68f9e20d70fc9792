import psutil
import pytest
import redis

from depute import StoreUnavailable
from depute.workers.embedded import FOLDER, embedded_redis, project_url
from tests.support.waiting import until


def test_data_outlasts_a_restart_at_the_same_url(tmp_path):
    urls = set()

    for start in range(1, 4):
        with embedded_redis(tmp_path) as url, redis.from_url(url) as client:
            assert client.incr("starts") == start
            assert client.config_get("port") == {"port": "0"}
            urls.add(url)

    assert len(urls) == 1


def test_a_second_start_is_refused_and_the_first_goes_on(tmp_path):
    with embedded_redis(tmp_path) as url, redis.from_url(url) as client:
        for _ in range(2):
            with pytest.raises(StoreUnavailable, match="already runs"), embedded_redis(tmp_path):
                pass

        assert client.ping()


def test_a_client_finds_the_server_of_its_project_only_while_it_runs(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")

    with embedded_redis(tmp_path / FOLDER) as url:
        assert project_url() == url

    with pytest.raises(StoreUnavailable, match="depute dev"):
        project_url()


def test_a_server_that_cannot_start_says_why(tmp_path):
    (tmp_path / "appendonlydir").mkdir()
    (tmp_path / "appendonlydir" / "appendonly.aof.manifest").write_text("damaged\n")

    with pytest.raises(StoreUnavailable, match=r"did not start: .*manifest"), embedded_redis(tmp_path):
        pass


PARENT = """
import pathlib, redis, time
from depute.workers.embedded import embedded_redis
from tests.support.marks import mark
with embedded_redis(pathlib.Path("data")) as url:
    redis.from_url(url).set("kept", "yes")
    mark("up")
    time.sleep(600)
"""


async def test_the_server_dies_with_a_parent_that_is_killed_and_keeps_its_data(fleet, tmp_path):
    parent = fleet.spawn("-c", PARENT)
    await fleet.until_marked("up")
    descendants = psutil.Process(parent.pid).children(recursive=True)
    assert descendants

    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    parent.kill()
    await until(lambda: all(map(is_gone, descendants)), "the server's exit")

    with embedded_redis(tmp_path / "data") as url, redis.from_url(url) as client:
        assert client.get("kept") == b"yes"
