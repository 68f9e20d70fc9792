"""The options in a Redis URL's query: those that take effect, those that change nothing, and the refusal of others."""

import math
import ssl
from typing import Any
from urllib.parse import parse_qsl, urlencode

from redis.connection import parse_url

from depute.records.errors import suggest

TLS = {
    *("ssl_ca_certs", "ssl_ca_data", "ssl_ca_path", "ssl_certfile", "ssl_keyfile", "ssl_password", "ssl_cert_reqs"),
    *("ssl_check_hostname", "ssl_ciphers", "ssl_min_version", "ssl_include_verify_flags", "ssl_exclude_verify_flags"),
    *("ssl_validate_ocsp", "ssl_validate_ocsp_stapled", "ssl_ocsp_expected_cert"),
}
ADDRESS = {"host", "port", "path", "db", "username", "password", "credential_provider"}
SENTINEL = {"master_name", "sentinel_username", "sentinel_password"}
TUNING = {
    *("client_name", "lib_name", "lib_version", "socket_timeout", "socket_connect_timeout", "socket_keepalive"),
    *("socket_read_size", "health_check_interval"),
}
# One URL often serves the user's own client too. Depute reads its own replies, and does its own pooling and retrying.
IGNORED = {
    *("decode_responses", "encoding", "encoding_errors", "protocol", "legacy_responses", "max_connections"),
    *("retry_on_timeout", "retry_on_error"),
}
# redis-py takes these from a URL as text, which it has no use for.
INERT = {
    *("cache_factory", "event_dispatcher", "himport_registry", "metadata_resolver", "maint_notifications_pool_handler"),
    *("maintenance_notification_hash", "maintenance_state", "orig_host_address", "orig_socket_connect_timeout"),
    *("orig_socket_timeout", "ssl_ocsp_context"),
}
_VERIFY_MODES = ("required", "optional", "none")
_VALUES = {
    "db": "a number",
    "port": "a number",
    "ssl_cert_reqs": "required, optional or none, or CERT_REQUIRED and the like",
    "ssl_min_version": "771 for TLS 1.2, or 772 for TLS 1.3",
    "socket_timeout": "a number of seconds above 0",
    "socket_connect_timeout": "a number of seconds above 0",
}


class BadOption(ValueError):
    def __init__(self, name: str, problem: str) -> None:
        """`problem` goes on from the option's name, and ends with a cure. It quotes no value."""
        self.name, self.problem = name, problem


def read_options(query: str, scheme: str) -> dict[str, Any]:
    """The options that take effect, as redis-py's arguments. Of one that is repeated, the first counts."""
    known = ADDRESS - ({"host", "port"} if scheme == "unix" else {"path"})
    known |= TLS | TUNING | (SENTINEL if scheme.startswith("sentinel") else set())
    options = {}
    for name, text in dict(reversed(parse_qsl(query))).items():
        if name in IGNORED or name in INERT:
            continue
        if name in {"ssl", "tls", *TLS} and scheme != "rediss" and not scheme.endswith("+tls"):
            secure = "rediss" if scheme in ("redis", "unix") else f"{scheme}+tls"
            raise BadOption(name, f"does not turn TLS on; start the URL with {secure}:// for that")
        if name not in known:
            raise BadOption(name, f"is not one that Depute takes ({suggest(name, known)}); correct it")
        try:
            options[name] = _value(name, text)
        except ValueError:
            raise BadOption(name, f"must be {_VALUES.get(name, 'a value that redis-py takes')}; correct it") from None
    if scheme == "unix":
        options.pop("socket_keepalive", None)
    return options


def _value(name: str, text: str) -> Any:
    value = parse_url(f"redis://?{urlencode({name: text})}")[name]  # type: ignore[no-untyped-call]
    if name == "port":
        return int(value)
    if name == "ssl_cert_reqs":  # Celery's docs spell it CERT_REQUIRED, which redis-py refuses
        return _VERIFY_MODES[_VERIFY_MODES.index(value.lower().removeprefix("cert_"))]
    if name == "ssl_min_version":
        ssl.TLSVersion(value)
    if name.endswith("_timeout") and not 0 < value < math.inf:
        raise ValueError
    return value
