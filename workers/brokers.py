"""Turns a Redis URL into kombu's URL and transport options."""

from typing import Any
from urllib.parse import quote, urlencode

from depute.records.errors import InvalidInput
from depute.records.settings import REDIS_SCHEMES, redact
from depute.store.primaries import ASK_SECONDS
from depute.store.store import key_prefix
from depute.store.urls import locate

REDIS_TRANSPORT_OPTIONS = {"ack_emulation": False, "socket_timeout": 10, "socket_connect_timeout": 5}


def is_redis(broker_url: str) -> bool:
    return broker_url.startswith(("redis", *REDIS_SCHEMES))


def broker_url_for(url: str) -> str:
    """kombu spells a Unix socket and Sentinels in its own way, and checks no certificate unless it is told to."""
    if not url.startswith(REDIS_SCHEMES):
        return url
    location = locate(url)
    if location.kind == "cluster":
        raise InvalidInput(
            f"Celery cannot use the Redis Cluster at {redact(url)} as its broker; "
            "set DEPUTE_BROKER_URL to another Redis, or to RabbitMQ"
        )
    user, password = (quote(location.options.get(name, ""), safe="") for name in ("username", "password"))
    login, database = f"{user}:{password}@" if user or password else "", location.options.get("db", 0)
    if not location.addresses:
        return f"redis+socket://{login}{quote(location.options['path'])}?virtual_host={database}"
    scheme = "sentinel" if location.kind == "sentinel" else "rediss" if location.tls else "redis"
    query = f"?{urlencode(location.tls)}" if location.tls else ""
    places = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in location.addresses]
    return ";".join(f"{scheme}://{login}{place}/{database}{query}" for place in places)


def transport_options_for(url: str, namespace: str) -> dict[str, Any]:
    options: dict[str, Any] = dict(REDIS_TRANSPORT_OPTIONS) if is_redis(url) else {}
    if options and namespace != "default":
        options["global_keyprefix"] = f"{key_prefix(namespace)}broker:"
    if url.startswith("sentinel"):
        location = locate(url)
        timeouts = {"socket_timeout": ASK_SECONDS, "socket_connect_timeout": ASK_SECONDS}
        options["health_check_interval"] = 5  # by default kombu waits about a minute for a primary that hangs
        options["master_name"] = location.master_name
        options["sentinel_kwargs"] = location.sentinel_login | location.tls | timeouts | {"ssl": bool(location.tls)}
    return options
