"""A worker's side of its keeper, the process in `keeper_process.py`: it starts it, and tells it what to send."""

import asyncio
import json
import logging
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from redis import RedisError, SSLConnection, UnixDomainSocketConnection

from depute.records.names import milliseconds
from depute.store.connections import prepare
from depute.store.store import Store, key_prefix

_PROGRAM = Path(__file__).with_name("keeper_process.py")
_TLS = (
    *("check_hostname", "cert_reqs", "ssl_include_verify_flags", "ssl_exclude_verify_flags", "certfile", "keyfile"),
    *("certificate_password", "ca_certs", "ca_path", "ca_data", "ssl_min_version", "ssl_ciphers"),
)
log = logging.getLogger("depute")


def _describe_server(url: str, key: str) -> dict[str, Any] | None:
    """How to reach the server that has the key now, and log in. Nothing if the keeper could not verify it as asked."""
    connection = prepare(url, key)
    provider, login = connection.credential_provider, []
    if words := provider.get_credentials() if provider else [connection.username] * bool(connection.username):
        login = [word.decode(errors="surrogateescape") if isinstance(word, bytes) else word for word in words]
    if not provider and (connection.username or connection.password):
        login.append(connection.password or "")
    server: dict[str, Any] = {"login": [["AUTH", *login]] if login else []}
    if connection.db:
        server["login"].append(["SELECT", str(connection.db)])
    if isinstance(connection, UnixDomainSocketConnection):
        return server | {"path": connection.path}
    if isinstance(connection, SSLConnection):
        if connection.ssl_validate_ocsp or connection.ssl_validate_ocsp_stapled:
            return None
        server["tls"] = {name: getattr(connection, name) for name in _TLS}
    return server | {"host": connection.host, "port": connection.port}


class Keeper:
    """Until it is started it only notes its orders, so a process that has none need not know."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._repeated: dict[str, tuple[dict[str, Any], float] | None] = {}
        self._stirred = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self.is_running = False

    def repeat(self, script: str, args: dict[str, Any] | None, every: float = 0) -> None:
        """Has that script called, so many seconds apart, whenever this process is silent. No `args` takes that back."""
        self._repeated[script] = None if args is None else (args, every)

    def pulse(self) -> None:
        """Gives a sign of life, and passes on the latest orders. It never blocks."""
        self._stirred.set()

    async def start(self, interval: float, takeover: float) -> None:
        """Returns once the keeper has its orders, so that the very first step may hold the GIL.

        It expects a pulse every `interval` seconds. Unless `takeover` is 0, it reports this process's death.
        """
        briefed: Future[None] = Future()
        briefed.set_running_or_notify_cancel()
        self.is_running = True
        threading.Thread(
            target=self._run, args=(interval, takeover, briefed), name="depute-keeper", daemon=True
        ).start()
        await asyncio.wrap_future(briefed)

    def stop(self) -> None:
        self.is_running = False
        self._stirred.set()
        self._end_process()

    def _end_process(self) -> None:
        with self._lock:
            if process := self._process:
                process.kill()  # before its pipe closes, which it would take for this process's death
                process.wait()
            self._process = None

    def _run(self, interval: float, takeover: float, briefed: Future[None]) -> None:
        """On a thread of its own, since Sentinels, a credential provider and the pipe may all block."""
        settings = self._store.settings
        argv = [sys.executable, "-I", "-S", str(_PROGRAM), *map(str, (os.getpid(), interval, settings.stall_seconds))]
        while self.is_running:
            try:
                with self._lock:
                    if not self.is_running:
                        break
                    process = self._process = subprocess.Popen(
                        argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, bufsize=0
                    )
                with process:
                    try:
                        self._brief(process, takeover, briefed)
                    finally:
                        self._end_process()
            except OSError as error:
                if self.is_running:
                    log.warning("this worker's keeper is down, and is started again in a lease: %s", error)
                    briefed.done() or briefed.set_result(None)
                    time.sleep(settings.lease_seconds)
            finally:
                briefed.done() or briefed.set_result(None)

    def _brief(self, process: subprocess.Popen[bytes], takeover: float, briefed: Future[None]) -> None:
        """Secrets go through the pipe, where no other user can read them."""
        assert process.stdin is not None
        store, told = self._store, dict[str, object]()
        death = {"process": store.process_id, "delay": milliseconds(takeover)}
        news: dict[str, Any] = {"farewell": store.command("report_death", death) if takeover else None}
        subscription, stale_at = None, 0.0
        while self.is_running:
            self._stirred.clear()
            # A failover, or a token that has expired, breaks the subscription too.
            if time.monotonic() >= stale_at or store.pubsub.subscription not in (None, subscription):
                with suppress(RedisError, OSError):
                    subscription = store.pubsub.subscription
                    news["server"] = _describe_server(store.url, key_prefix(store.settings.namespace))
                    stale_at = time.monotonic() + store.settings.lease_seconds
            for script, order in self._repeated.copy().items():
                if told.get(script) != order:
                    told[script] = order
                    news[script] = order and {"command": store.command(script, order[0]), "every": order[1]}
            line = memoryview(json.dumps(news).encode() + b"\n")
            while line:
                line = line[process.stdin.write(line) :]
            news = {}
            briefed.done() or briefed.set_result(None)
            self._stirred.wait()
