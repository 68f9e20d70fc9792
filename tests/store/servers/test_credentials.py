"""Logging in with a credential provider, whose token expires."""

import asyncio
import json
import os
import threading
import traceback

import pytest
from redis import UsernamePasswordCredentialProvider

from depute import Depute, InvalidInput
from depute.store.connections import connect, disconnect
from depute.store.urls import locate
from depute.tasks.core.unwrapping import unwrap
from depute.workers.embedded import FOLDER, embedded_redis, store_url
from tests.store.servers.checks import UNAIDED, assert_no_password_was_logged, findings, refusal, run, run_plain_task
from tests.store.servers.nodes import SECRET
from tests.support.tokens import FromFile, Issuer
from tests.support.waiting import PATIENCE, until

NAME = "tests.support.tokens:FromFile"


@pytest.fixture
def issuer(tmp_path, monkeypatch):
    return Issuer(tmp_path, monkeypatch, SECRET)


@pytest.fixture
def guarded(redis, issuer):
    """Lets in the test's own client, which is connected already, and whoever has the token."""
    issuer.guard(redis.client)
    redis.client.config_set("requirepass", "unknown")
    return redis


@pytest.fixture
def app(guarded):
    app = Depute(guarded.url, credential_provider=FromFile())
    yield app
    unwrap(app).link.close()


async def test_each_new_connection_logs_in_with_the_token_of_the_moment(app, issuer):
    with unwrap(app).store.pubsub.listen(["news"]) as listener:
        for _ in range(3):
            assert await app.questions() == []
            await asyncio.wait_for(listener.next(2 * PATIENCE), PATIENCE)  # which says that it has subscribed
            with app.celery.connection_for_write() as broker:
                assert broker.clone().default_channel.client.acl_whoami() == "depute"
            issuer.rotate()


async def test_a_connection_that_stays_open_after_its_login_has_ended_is_replaced(app):
    await app.questions()
    (wire,) = await until(lambda: list(unwrap(app).store.pipeline.idle), "an idle connection")
    answered = asyncio.Queue()
    wire.lend(asyncio.get_running_loop(), answered.put_nowait, answered.put_nowait)
    wire.send([("RESET",)])
    assert await answered.get() == [b"RESET"]
    wire.take_back()

    assert await app.questions() == []


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_while_the_provider_is_busy_can_log_in(guarded):
    inside, forking = threading.Event(), threading.Event()

    class Busy(FromFile):
        def get_credentials(self):
            with self.lock:
                inside.set()
                forking.wait()
            return super().get_credentials()

    url = store_url(unwrap(Depute(guarded.url, credential_provider=Busy())).settings)
    asking = threading.Thread(target=lambda: disconnect(connect(url)))
    asking.start()
    inside.wait()
    os.register_at_fork(before=forking.set)
    if not (child := os.fork()):
        try:
            os._exit(2 if url.provider.lock.locked() or not connect(url) else 0)
        finally:
            os._exit(1)
    asking.join()

    assert os.waitpid(child, 0)[1] == 0


async def test_a_provider_that_fails_is_named_without_its_message(guarded, issuer):
    class Bare(FromFile):
        def get_credentials(self):
            return SECRET

    assert "must return (user, password)" in await refusal(guarded.url, credential_provider=Bare())
    issuer.publish(f"{SECRET}-expired")
    assert "refused the user or password" in await refusal(guarded.url, credential_provider=NAME)
    issuer.publish(f"{SECRET}-outage")
    assert "credential_provider raised RuntimeError" in await refusal(guarded.url, credential_provider=NAME)


@pytest.mark.parametrize(
    ("url", "provider", "cure"),
    [
        ("redis://host", FromFile, "an instance of redis.CredentialProvider"),
        ("redis://host", 7, "an instance of redis.CredentialProvider"),
        ("redis://host", SECRET, "raised ModuleNotFoundError.*write module:name"),
        ("redis://host", "builtins:dict", "it gives a dict"),
        (f"redis://:{SECRET}@host", NAME, "take them out of the URL"),
        ("redis://user@host", NAME, "take them out of the URL"),
    ],
)
def test_a_provider_that_cannot_work_is_refused_before_any_connection(url, provider, cure):
    with pytest.raises(InvalidInput, match=cure) as raised:
        locate(store_url(unwrap(Depute(url, credential_provider=provider)).settings))
    assert SECRET not in "".join(traceback.format_exception(raised.value))


@pytest.mark.heavy
async def test_the_broker_gets_the_provider_only_if_it_is_the_same_server_or_names_it(guarded, nodes):
    other = await nodes.start(password="")
    brokers = [f"{guarded.url}?db=1", f"redis://{other.address}"]

    for url in brokers:
        assert (await findings(guarded.url, broker_url=url, credential_provider=NAME))["broker"].startswith("ok")
    with Depute(guarded.url, credential_provider=NAME).celery.connection_for_write(brokers[1]) as connection:
        connection.ensure_connection(max_retries=0)
    assert other.client.acl_log() == []
    found = await findings(brokers[1], broker_url=f"{guarded.url}?credential_provider={NAME}")
    assert found["broker"].startswith("ok")


async def test_a_command_with_no_app_finds_a_named_provider_in_its_folder(fleet, guarded):
    (fleet.folder / "auth.py").write_text("from tests.support.tokens import FromFile\nprovider = FromFile()")
    named = {"DEPUTE_REDIS_URL": guarded.url, "DEPUTE_CREDENTIAL_PROVIDER": "auth:provider"}

    assert await fleet.until_exited(fleet.spawn("-P", "-m", "depute", "ps", **named)) == 0


async def test_the_embedded_redis_is_given_no_token(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    provider = UsernamePasswordCredentialProvider("nobody", SECRET)
    with embedded_redis(tmp_path / FOLDER) as url:
        for given in (None, url):
            assert (await findings(given, credential_provider=provider))["broker"].startswith("ok")


async def place(kind, nodes, issuer, tls, redis):
    """The settings of a set-up whose servers all want the token."""
    if kind == "tls":
        node = await nodes.start(tls=tls)
        issuer.guard(node.client)
        return {"redis_url": f"rediss://{node.address}?{tls.query}"}
    if kind == "cluster":
        shards = await nodes.cluster(2)
        issuer.guard(*(shard.client for shard in shards))
        return {"redis_url": f"cluster://{shards[0].address},{shards[1].address}", "broker_url": redis.url}
    primary, replica = await nodes.replicated()
    (sentinel,) = (await nodes.sentinels(primary, count=1, down_after=60_000)).nodes
    if kind == "open sentinel":
        sentinel.client.execute_command("ACL", "SETUSER", "default", "nopass")
    issuer.guard(primary.client, replica.client, *([sentinel.client] if kind == "sentinel" else []))
    return {"redis_url": f"sentinel://{sentinel.address}?master_name=main", "min_replicas": 1}


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("kind", "pool"),
    [
        ("tls", "asyncio"),
        ("tls", "prefork"),
        ("sentinel", "asyncio"),
        ("open sentinel", "asyncio"),
        ("cluster", "asyncio"),
    ],
)
async def test_a_fleet_outlives_its_tokens(fleet, nodes, issuer, tls, redis, caplog, kind, pool):
    settings = await place(kind, nodes, issuer, tls, redis)
    module = fleet.load("servers", credential_provider=NAME, **settings, **UNAIDED)
    await fleet.worker("-c", "3", "-l", "debug", pool=pool)
    held = await module.app.session("s").delegate(module.held, "held")
    await fleet.until_marked("held")
    result = asyncio.ensure_future(held.result())

    for round in range(2):
        issuer.rotate()
        await run_plain_task(fleet, module, f"plain {round}")
        assert await run(module, module.double, round) == 2 * round
    fleet.open_gate("held")

    assert await asyncio.wait_for(result, PATIENCE) == 1
    stats = await asyncio.to_thread(module.app.celery.control.inspect(timeout=PATIENCE, limit=1).stats)
    assert stats and SECRET not in json.dumps(stats)
    doctor = fleet.spawn("-m", "depute", "-A", fleet.target, "doctor")
    assert await fleet.until_exited(doctor) == 0
    assert_no_password_was_logged(fleet, caplog)


@pytest.mark.heavy
async def test_a_worker_waits_out_an_outage_of_the_identity_service(fleet, guarded, issuer, caplog):
    module = fleet.load("servers", credential_provider=NAME)
    worker = await fleet.worker("-l", "debug")

    issuer.publish(f"{SECRET}-outage")
    issuer.disconnect()
    await until(lambda: "Cannot connect" in (log := worker.log.read_text()) and "no heartbeat" in log, "complaints")
    issuer.rotate()

    await run_plain_task(fleet, module)
    assert await run(module, module.total, 3) == 6
    assert "credential_provider raised RuntimeError" in worker.log.read_text()
    assert_no_password_was_logged(fleet, caplog)
