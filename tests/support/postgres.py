"""Debian's Postgres on a socket of a test's own. It refuses to run as root, so root runs it as `nobody`."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg

from depute.workers.processes import Tethered
from tests.support.waiting import until


class Postgres:
    def __init__(self):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        assert found, "this test needs Debian's postgresql"
        self.folder, self._programs = Path(tempfile.mkdtemp(prefix="depute-test-", dir="/tmp")), found[-1].parent
        self._as_owner, self._server = {"cwd": self.folder}, None
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._as_owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        argv = [found[-1], "-D", "data", "-U", "shop", "--auth=trust", "--no-sync", "--no-locale", "-E", "UTF8"]
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL, **self._as_owner)

    async def start(self):
        argv = [self._programs / "postgres", "-D", "data", "-k", self.folder, "-p", "5432", "-h", "", "-F"]
        self._server = Tethered(argv, **self._as_owner)

        def answers():
            assert self._server.process.poll() is None
            with suppress(psycopg.OperationalError):
                return self.query("SELECT 1")

        await until(answers, "Postgres")

    def query(self, sql):
        with psycopg.connect(host=str(self.folder), port=5432, user="shop", dbname="postgres") as connection:
            return connection.execute(sql).fetchall()

    def clients(self):
        others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
        return self.query(f"SELECT count(*) FROM pg_stat_activity WHERE {others}")[0][0]

    def stop(self):
        self._server.process.send_signal(signal.SIGINT)  # which ends every connection, where SIGTERM waits for them
        self._server.stop()

    async def restart(self):
        self.stop()
        await self.start()

    def close(self):
        if self._server:
            self.stop()
        shutil.rmtree(self.folder)
