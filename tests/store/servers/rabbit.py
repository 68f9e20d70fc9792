"""A RabbitMQ node and an epmd of a test's own, on free loopback ports and in a private folder."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from kombu import Connection

from depute.workers.processes import Tethered
from tests.store.servers.nodes import HOST, SECRET, free_port

# Debian's /usr/sbin/rabbitmq-server is a wrapper for the system's own node.
PROGRAM = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
_START_SECONDS = 200


class Rabbit:
    def __init__(self):
        assert PROGRAM.exists(), "this test needs Debian's rabbitmq-server"
        self.folder, port = Path(tempfile.mkdtemp(prefix="depute-test-", dir="/tmp")), free_port()
        self.url = f"amqp://depute:{SECRET}@{HOST}:{port}//"
        lines = [f"listeners.tcp.1 = {HOST}:{port}", "default_user = depute", f"default_pass = {SECRET}"]
        (self.folder / "rabbitmq.conf").write_text("\n".join([*lines, ""]))
        (self.folder / "plugins").write_text("[].\n")
        erlang = "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false"
        self._env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(free_port()),
            "RABBITMQ_NODENAME": "depute@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": f"{self.folder}/none",
            "RABBITMQ_CONFIG_FILE": f"{self.folder}/rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": f"{self.folder}/none.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{self.folder}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{self.folder}/data",
            "RABBITMQ_LOG_BASE": f"{self.folder}/logs",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"{erlang} -kernel inet_dist_use_interface {{127,0,0,1}}",
        }
        self._epmd = Tethered(["epmd"], env=self._env)
        self._server = None

    async def start(self):
        with (self.folder / "output").open("w") as output:
            self._server = Tethered([PROGRAM], cwd=self.folder, env=self._env, stdout=output, stderr=subprocess.STDOUT)

        async with asyncio.timeout(_START_SECONDS):
            while "completed with" not in (said := (self.folder / "output").read_text()):
                assert self._server.process.poll() is None, said
                await asyncio.sleep(0.05)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._server.process.pid, signal.SIGKILL)
        self._server.process.communicate()

    def close(self):
        if self._server:
            self.kill()
        self._epmd.stop()
        shutil.rmtree(self.folder)

    def queue(self, name="depute"):
        """How many messages wait in it, and how many consumers listen."""
        with Connection(self.url) as connection:
            _, messages, consumers = connection.default_channel.queue_declare(name, passive=True)
        return messages, consumers

    def purge(self, name="depute"):
        with Connection(self.url) as connection:
            connection.default_channel.queue_delete(name)
