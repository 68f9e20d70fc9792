"""Object stores that a test can take away and bring back: a folder, and a real S3 server on loopback."""

import base64
import os
import socket
import subprocess
import time
from functools import cache

import obstore.store
import pytest

from depute.workers.embedded import from_conda_forge
from depute.workers.processes import Tethered
from tests.store.servers.nodes import HOST, free_port

both_stores = pytest.mark.parametrize("bucket", ["file", pytest.param("s3", marks=pytest.mark.heavy)], indirect=True)


def noise(size):
    """Text that compression cannot make smaller in Redis."""
    return base64.b64encode(os.urandom(size)).decode()[:size]


@cache
def minio():
    return from_conda_forge("minio", "minio-server") / "minio"


class Bucket:
    def paths(self):
        return sorted(found["path"] for found in self.client().list().collect())

    def client(self):
        return obstore.store.from_url(self.url)


class Folder(Bucket):
    def __init__(self, folder):
        self._folder, self._away = folder / "objects", folder / "unmounted"
        self.url, self.environment = self._folder.as_uri(), {}
        self._away.mkdir()

    def start(self):
        self._away.rename(self._folder)

    def stop(self):
        if self._folder.exists():
            self._folder.rename(self._away)


class S3(Bucket):
    def __init__(self, folder):
        self._folder, self._port, self.url = folder / "minio", free_port(), "s3://bucket/prefix"
        (self._folder / "bucket").mkdir(parents=True)
        self.environment = {
            "AWS_ENDPOINT": f"http://{HOST}:{self._port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "depute",
            "AWS_SECRET_ACCESS_KEY": "hunter2hunter2",
        }

    def start(self):
        settings = {
            "MINIO_ROOT_USER": "depute",
            "MINIO_ROOT_PASSWORD": "hunter2hunter2",
            "HOME": str(self._folder.parent),
        }
        self._server = Tethered(
            [str(minio()), "server", "--quiet", "--address", f"{HOST}:{self._port}", str(self._folder)],
            env=os.environ | settings | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"},
            stdout=subprocess.DEVNULL,
        )
        for _ in range(1200):
            with socket.socket() as probe:
                if probe.connect_ex((HOST, self._port)) == 0:
                    self.paths()  # which waits until it serves
                    return
            time.sleep(0.05)
        raise AssertionError("the S3 server did not start")

    def stop(self):
        self._server.stop(grace=0)


@pytest.fixture
def bucket(request, tmp_path, monkeypatch):
    bucket = (S3 if getattr(request, "param", "file") == "s3" else Folder)(tmp_path)
    for name, value in bucket.environment.items():
        monkeypatch.setenv(name, value)
    bucket.start()
    yield bucket
    bucket.stop()
