"""Passwords, ACL users and TLS, on each kind of server."""

import asyncio
import re

import pytest

from tests.store.servers.acl import BROKER_COMMANDS, BROKER_PATTERNS, STORE_RULES, USER, grant, grant_store
from tests.store.servers.checks import UNAIDED, assert_no_password_was_logged, findings, refusal, run, run_plain_task
from tests.store.servers.nodes import HOST, LOGIN, SECRET
from tests.support.fleet import ROOT

pytestmark = pytest.mark.heavy


def denials(node):
    """But for what redis-py offers on each connection, and does without."""
    return [entry["object"] for entry in node.client.acl_log(100) if not entry["object"].startswith("client|")]


@pytest.mark.parametrize(
    ("build", "name", "namespace"),
    [("debian", "Redis", "default"), ("redis-8", "Redis 8", "shop"), ("valkey", "Valkey", "default")],
)
async def test_the_documented_user_serves_as_store_and_broker_over_tls(
    fleet, nodes, tls, caplog, build, name, namespace
):
    node = await nodes.start(build=build, tls=tls)
    grant_store(node, namespace)
    grant(node, BROKER_COMMANDS)
    if namespace == "default":
        grant(node, f"{BROKER_PATTERNS} ~gpu*")
    else:
        grant(node, "ACL SETUSER depute +select &depute:{shop}:broker:/2.celery.pidbox")
    url = f"rediss://{USER}{node.address}/{0 if namespace == 'default' else 2}?{tls.query}"
    module = fleet.load("servers", redis_url=url, namespace=namespace, **UNAIDED)
    worker = await fleet.worker("-Q", "depute,gpu", "--task-events", "-l", "debug")

    assert await run(module, module.total, 5) == 20
    await run_plain_task(fleet, module)
    assert await asyncio.to_thread(module.app.celery.control.ping, timeout=45, limit=1)
    found = await findings()
    worker.terminate()

    assert await fleet.until_exited(worker) == 0
    assert (found["redis"].startswith(f"ok: {name}"), found["broker"].startswith("ok")) == (True, True)
    assert denials(node) == []
    assert_no_password_was_logged(fleet, caplog)


async def test_the_documented_user_may_run_what_any_script_does_and_nothing_outside_its_namespace(nodes):
    node = await nodes.start()
    grant_store(node)
    scripts = "".join(path.read_text() for path in (ROOT / "store/lua").rglob("*.lua"))
    used = set(re.findall(r'redis\.p?call\(\s*"(\w+)"', scripts.lower()))
    rights = re.findall(r"\+(\S+)", " ".join(STORE_RULES))
    allowed = {name for right in rights for name in (node.client.acl_cat(right[1:]) if right[0] == "@" else [right])}

    assert "hset" in used
    assert used - allowed == set()
    url = f"redis://{USER}{node.address}"
    assert "refused the user or password" in await refusal(url, namespace="other")
    assert (await findings(url))["broker"].startswith("failure")


async def test_a_wrong_password_or_certificate_is_named_for_store_and_broker(fleet, nodes, tls):
    node = await nodes.start(tls=tls)
    url = f"rediss://{LOGIN}{node.address}?{tls.query}"
    mistakes = [
        (url.replace(LOGIN, f":{SECRET}@"), "refused the user or password", "invalid username-password"),
        (url.replace(LOGIN, ""), "refused the user or password", "uthenticat"),
        (url.replace(tls.query, tls.identity), "certificate as ssl_ca_certs", "CERTIFICATE_VERIFY_FAILED"),
        (url.replace(HOST, "localhost"), "a host name that it was issued for", "Hostname mismatch"),
        (url.replace(f"&{tls.identity}", ""), "wants a client's certificate", "cannot be used"),
    ]

    assert (await findings(fleet.redis.url, broker_url=url))["broker"].startswith("ok")
    for wrong, for_store, for_broker in mistakes:
        assert for_store in await refusal(wrong)
        assert for_store in (await findings(wrong))["redis"]
        assert re.match(f"failure: .*{for_broker}", (await findings(fleet.redis.url, broker_url=wrong))["broker"])
