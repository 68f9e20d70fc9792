"""What a Redis URL says: one server, the Sentinels that know a primary, or some nodes of a cluster."""

from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from redis import ConnectionPool, RedisError
from redis.connection import parse_url

from depute.records.errors import InvalidInput
from depute.records.settings import redact

Kind = Literal["server", "sentinel", "cluster"]
Address = tuple[str, int]

_KINDS: dict[str, Kind] = {"sentinel": "sentinel", "cluster": "cluster"}
_FORMS = {
    "server": "redis://[user:password@]host:port/db",
    "sentinel": "sentinel://[user:password@]host:port,host:port/db?master_name=NAME[&sentinel_password=PASSWORD]",
    "cluster": "cluster://[user:password@]host:port,host:port",
}


class Location(NamedTuple):
    kind: Kind
    addresses: list[Address]
    """The server, or those that know where it is. A Unix socket has none."""
    options: dict[str, Any]
    """redis-py's arguments for a connection to the server, but for its address."""
    master_name: str
    sentinel_login: dict[str, Any]

    @property
    def tls(self) -> dict[str, Any]:
        """Empty without TLS."""
        return {name: value for name, value in self.options.items() if name.startswith("ssl_")}


def locate(url: str) -> Location:
    kind = _KINDS.get(url.partition(":")[0].removesuffix("+tls"), "server")
    try:
        return _parse(url, kind)
    except (ValueError, TypeError, RedisError):
        pass  # its message may quote a part of the password
    raise InvalidInput(
        f"{redact(url)} is no valid Redis URL; write {_FORMS[kind]}, "
        "with special characters in the password percent-encoded"
    )


def _parse(url: str, kind: Kind) -> Location:
    parts = urlsplit(url)
    login, at, hosts = parts.netloc.rpartition("@")
    after_host = f"{parts.path}?{parts.query}#{parts.fragment}".partition("password=")[0]
    # A password with a bare / ? or # is read as a host and a port, which other libraries' errors would print.
    if parts.scheme != "unix" and ("@" in after_host or ";" in hosts):
        raise ValueError
    if kind != "server":
        scheme = "rediss" if parts.scheme.endswith("+tls") else "redis"
        url = parts._replace(scheme=scheme, netloc=f"{login}{at}unknown").geturl()
    options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    addresses = [(options.pop("host", "localhost"), options.pop("port", 6379))]
    if url.startswith("rediss"):
        options.setdefault("ssl_cert_reqs", "required")
    if kind != "server":
        addresses = [_address(host, 26379 if kind == "sentinel" else 6379) for host in hosts.split(",")]
    master_name, sentinel_login = "", {}
    if kind == "sentinel":
        master_name = options.pop("master_name", "")
        sentinel_login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    if (kind == "sentinel" and not master_name) or (kind == "cluster" and options.get("db")):
        raise ValueError
    ConnectionPool(**options).make_connection()  # refuses an option that it does not know
    return Location(kind, [] if parts.scheme == "unix" else addresses, options, master_name, sentinel_login)


def _address(text: str, default_port: int) -> Address:
    parts = urlsplit(f"//{text}")
    if not parts.hostname:
        raise ValueError
    return parts.hostname, parts.port or default_port
