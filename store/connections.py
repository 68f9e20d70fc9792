"""Opening a connection to Redis, and refusing a server that cannot keep Depute's promises."""

from contextlib import suppress
from typing import Any

from redis import ConnectionPool, RedisError, ResponseError

from depute.records.errors import InvalidInput, StoreUnavailable
from depute.records.settings import redact

CONNECT_SECONDS = 2
REPLY_SECONDS = 5


def connect(url: str) -> Any:
    """A bare redis-py connection, which never retries by itself: a script must not run twice unseen."""
    try:
        pool = ConnectionPool.from_url(
            url, protocol=2, socket_connect_timeout=CONNECT_SECONDS, socket_timeout=REPLY_SECONDS
        )
        connection = pool.make_connection()
    except (ValueError, TypeError):
        raise InvalidInput(
            f"{redact(url)} is no valid Redis URL; write redis://[user:password@]host:port/db, "
            "with special characters in the password percent-encoded"
        ) from None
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
