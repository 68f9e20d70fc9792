"""Logging in with a credential provider of redis-py's kind, which gives a token in place of a password."""

import os
import sys
import threading
from functools import cache
from pkgutil import resolve_name
from typing import Any

from redis import AuthenticationError, ConnectionError, CredentialProvider

from depute.records.errors import InvalidInput

# A child that was forked while another thread was inside a provider would wait for that provider's locks for ever.
_asking = threading.RLock()
os.register_at_fork(before=_asking.acquire, after_in_parent=_asking.release, after_in_child=_asking.release)


class Credentials(CredentialProvider):
    """Asks the user's provider, once for each new connection.

    It hides that a provider streams. One that does has room for a single listener, which the user's own clients may
    need, and its thread does not survive a fork. A connection whose token has expired is replaced like any other.
    """

    def __init__(self, provider: Any) -> None:
        """`provider` may be the name of one, or of a class or function that makes one."""
        self._provider = _load(provider) if isinstance(provider, str) else provider

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Credentials) and hash(other) == hash(self)

    def __hash__(self) -> int:
        return id(self._provider)

    def get_credentials(self) -> Any:
        try:
            with _asking:
                given = self._provider.get_credentials()
        except Exception as error:  # only after a ConnectionError do Depute and Celery try again
            raise ConnectionError(
                f"credential_provider raised {type(error).__name__}; call its get_credentials() to see why"
            ) from None  # its message may quote a secret
        match given:
            case [str() | bytes()] | [str() | bytes(), str() | bytes()]:
                return given
        raise AuthenticationError("credential_provider must return (user, password) or (password,), as strings")

    def log_in_if_asked(self, connection: Any) -> None:
        """A `redis_connect_func` for a Sentinel, which refuses a login if it needs none."""
        try:
            connection.on_connect()
            connection.send_command("PING")
            connection.read_response()
        except AuthenticationError:
            connection.disconnect()
            connection.credential_provider, connection.redis_connect_func = self, None
            connection.connect()


@cache
def _load(name: str) -> Any:
    if (folder := os.getcwd()) not in sys.path:  # where -A looks too
        sys.path.append(folder)
    try:
        found = resolve_name(name)
        provider = found() if isinstance(found, type) or not hasattr(found, "get_credentials") else found
        if hasattr(provider, "get_credentials"):
            return provider
        problem = f"it gives a {type(provider).__name__}"
    except Exception as error:
        problem = f"loading it raised {type(error).__name__}"
    # The name is not quoted, since a token may have been put in its place.
    raise InvalidInput(
        f"credential_provider names no provider ({problem}); write module:name for a redis.CredentialProvider, or for "
        "a class or function that makes one from no arguments, with the module in this folder or on Python's path"
    )
