"""A real Redis of a test's own, which it may stop, kill and start again."""

import shutil
import tempfile
import time
from functools import cache
from pathlib import Path

import redis

from depute.workers.embedded import find_binary
from depute.workers.processes import Tethered

binary = cache(find_binary)


class RedisServer:
    def __init__(self, *options):
        # Not pytest's tmp_path, which is too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="depute-test-", dir="/tmp"))
        self.url = f"unix://{self.folder}/redis.sock"
        self.options = options
        self.client = redis.from_url(self.url, decode_responses=True)
        self.server = None

    def start(self):
        argv = [binary(), "--port", "0", "--unixsocket", f"{self.folder}/redis.sock", "--save", ""]
        argv += ["--appendonly", "yes", "--appendfsync", "no", "--logfile", "redis.log", *self.options]
        self.server = Tethered(argv, cwd=self.folder)
        while True:
            try:
                self.client.ping()
                return self
            except redis.ConnectionError:
                assert self.server.process.poll() is None, (self.folder / "redis.log").read_text()
                time.sleep(0.005)

    def kill(self):
        self.server.process.kill()
        self.server.stop()

    def close(self):
        self.client.close()
        self.kill()
        shutil.rmtree(self.folder)
