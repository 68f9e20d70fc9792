"""Opening a connection to Redis, and refusing a server that cannot keep Depute's promises."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from redis import ConnectionPool, RedisError, ResponseError

from depute.records.errors import InvalidInput, StoreUnavailable
from depute.records.settings import redact

CONNECT_SECONDS = 2
REPLY_SECONDS = 5


def check_url(url: str) -> None:
    """A password with a bare / ? or # is read as a host and a port, which other libraries' errors would print."""
    with suppress(ValueError, TypeError):
        parts = urlsplit(url)
        after_host = f"{parts.path}?{parts.query}#{parts.fragment}".partition("password=")[0]
        if parts.scheme == "unix" or "@" not in after_host:
            ConnectionPool.from_url(url).make_connection()
            return
    raise InvalidInput(
        f"{redact(url)} is no valid Redis URL; write redis://[user:password@]host:port/db, "
        "with special characters in the password percent-encoded"
    )


def connect(url: str) -> Any:
    """A bare redis-py connection, which never retries by itself: a script must not run twice unseen."""
    check_url(url)
    pool = ConnectionPool.from_url(
        url, protocol=2, socket_connect_timeout=CONNECT_SECONDS, socket_timeout=REPLY_SECONDS
    )
    connection = pool.make_connection()
    connection.connect()  # type: ignore[no-untyped-call]
    return connection


def disconnect(connection: Any) -> None:
    with suppress(RedisError, OSError):
        connection.disconnect()


def server_info(connection: Any) -> dict[str, str]:
    """Redis's INFO, or nothing for a user who may not read it."""
    connection.send_command("INFO")
    try:
        lines = connection.read_response().decode(errors="replace").splitlines()
    except ResponseError:
        return {}
    return dict(line.split(":", 1) for line in lines if ":" in line)


def check_server(connection: Any, url: str) -> None:
    info = server_info(connection)
    version, policy = info.get("redis_version", "7"), info.get("maxmemory_policy", "noeviction")
    if int(version.partition(".")[0]) < 7:
        raise StoreUnavailable(f"Redis at {redact(url)} is version {version}; upgrade to Redis 7 or later, or Valkey")
    if policy != "noeviction" and info.get("maxmemory") != "0":
        raise StoreUnavailable(
            f"Redis at {redact(url)} may evict keys (maxmemory-policy {policy}), which would lose work; "
            "set maxmemory-policy to noeviction"
        )
