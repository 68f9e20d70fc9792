"""Redis servers on loopback ports: alone, as a primary with replicas and Sentinels, or as a cluster."""

import shutil
import socket
import tempfile
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote

import redis
from redis.crc import key_slot

from depute.store.store import key_prefix
from depute.workers.embedded import from_conda_forge
from depute.workers.processes import Tethered
from tests.support.waiting import until

HOST = "127.0.0.1"
# No output may show the word that they share.
SECRET = "hunter"
PASSWORD, SENTINEL_PASSWORD = f"{SECRET}/2@:;", f"{SECRET}&3"
LOGIN = f":{quote(PASSWORD, safe='')}@"


def free_port():
    """One that the kernel will give to no other socket for a minute, since it leaves it in TIME_WAIT."""
    with socket.create_server((HOST, 0)) as listener, socket.create_connection(listener.getsockname()) as client:
        listener.accept()[0].close()
        client.recv(1)
        return listener.getsockname()[1]


@cache
def program(build):
    if build == "debian":
        # Debian's redis-tools has the server under this name. Its redis-server would become the whole suite's.
        found = shutil.which("redis-check-rdb", path="/usr/bin")
        assert found, "this test needs Debian's redis-tools"
        return found
    package, major = {"redis-8": ("redis-server", "=8"), "valkey": ("valkey-server", ">=8")}[build]
    return from_conda_forge(build, package + major) / package


class Node:
    """The test's own client goes through a Unix socket, so it works whatever guards the port."""

    def __init__(self, *lines, build="redis-8", password=PASSWORD, tls=None, sentinel=False):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="depute-test-", dir="/tmp")), free_port()
        self.address = f"{HOST}:{self.port}"
        self.url = f"redis://{LOGIN}{self.address}"
        (self.folder / "redis-server").symlink_to(program(build))
        self._argv = ["./redis-server", "redis.conf", *(["--sentinel"] if sentinel else [])]
        common = [f"bind {HOST}", f"unixsocket {self.folder}/redis.sock", "logfile log", f'requirepass "{password}"']
        common += ["port 0", f"tls-port {self.port}", *tls.configuration] if tls else [f"port {self.port}"]
        if not sentinel:
            common += ['save ""', "appendonly yes", "appendfsync no", f'masterauth "{password}"']
            common += ["repl-diskless-sync-delay 0"]
        (self.folder / "redis.conf").write_text("\n".join([*common, *lines, ""]))
        self.client = redis.from_url(f"unix://{self.folder}/redis.sock", password=password, decode_responses=True)
        self.process = None

    async def start(self):
        self._server = Tethered(self._argv, cwd=self.folder)
        self.process = self._server.process

        def answers():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with suppress(redis.ConnectionError):
                return self.client.ping()

        await until(answers, "the server's start")
        return self

    def kill(self):
        self.process.kill()
        self._server.stop()

    def close(self):
        self.client.close()
        if self.process:
            self.kill()
        shutil.rmtree(self.folder)

    def calls(self, command):
        return self.client.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]

    async def until_replicated(self, replicas=1):
        def is_confirmed():
            with self.client.pipeline(transaction=False) as both:
                return both.publish("replicated", "").wait(replicas, 100).execute()[1] >= replicas

        await until(is_confirmed, "the replicas' confirmation")

    def cut_off(self, replica):
        """Its replica gets nothing more, and both go on answering everybody else."""
        replica.client.config_set("masterauth", "wrong")
        replica.client.client_kill_filter(_type="master")

    def let_back(self, replica):
        replica.client.config_set("masterauth", PASSWORD)


class Nodes(ExitStack):
    """Starts servers, and ends them all when it closes."""

    async def start(self, *lines, **options):
        node = Node(*lines, **options)
        self.callback(node.close)
        return await node.start()

    async def replica_of(self, primary, **options):
        return await self.start(f"replicaof {HOST} {primary.port}", **options)

    async def replicated(self, count=1, **options):
        primary = await self.start(**options)
        replicas = [await self.replica_of(primary, **options) for _ in range(count)]
        await primary.until_replicated(count)
        return primary, *replicas

    async def sentinels(self, primary, count=3, down_after=1000, **options):
        lines = [
            f"sentinel monitor main {HOST} {primary.port} {count // 2 + 1}",
            f'sentinel auth-pass main "{PASSWORD}"',
            f"sentinel down-after-milliseconds main {down_after}",
            "sentinel failover-timeout main 3000",
        ]
        nodes = [await self.start(*lines, password=SENTINEL_PASSWORD, sentinel=True, **options) for _ in range(count)]
        replicas = primary.client.info("replication")["connected_slaves"]

        def is_ready(node):
            known = [one for one in node.client.sentinel_slaves("main") if one["master-link-status"] == "ok"]
            return len(known) == replicas and len(node.client.sentinel_sentinels("main")) == count - 1

        await until(lambda: all(map(is_ready, nodes)), "the Sentinels' meeting")
        return Sentinels(nodes)

    async def cluster(self, count, **options):
        """That many nodes that have met. The first two share the slots."""
        lines = ["cluster-enabled yes", "cluster-node-timeout 2000", "cluster-migration-barrier 9"]
        buses = [free_port() for _ in range(count)]
        nodes = [await self.start(*lines, f"cluster-port {bus}", **options) for bus in buses]
        for place, (node, bus) in enumerate(zip(nodes, buses, strict=True)):
            node.id = node.client.execute_command("CLUSTER", "MYID")
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", place + 1)
            if place < 2:
                node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 8192 * place, 8192 * place + 8191)
            for earlier in nodes[:place]:
                earlier.client.execute_command("CLUSTER", "MEET", HOST, node.port, bus)

        def is_ready(node):
            state, known = (node.client.execute_command("CLUSTER", word) for word in ("INFO", "NODES"))
            return "cluster_state:ok" in state and all(other.id in known for other in nodes)

        await until(lambda: all(map(is_ready, nodes)), "the cluster's forming")
        return nodes


class Sentinels:
    def __init__(self, nodes):
        self.nodes = nodes
        options = f"master_name=main&sentinel_password={quote(SENTINEL_PASSWORD, safe='')}"
        self.url = f"sentinel://{LOGIN}{','.join(node.address for node in nodes)}/1?{options}"

    async def until_replaced(self, primary):
        def has_moved():
            live = [node for node in self.nodes if node.process.poll() is None]
            return all(node.client.sentinel_master("main")["port"] != primary.port for node in live)

        await until(has_moved, "the failover")


def slot_of(namespace):
    return key_slot(key_prefix(namespace).encode())
