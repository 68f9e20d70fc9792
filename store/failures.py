"""What an error from Redis means: whether to try again, and what to tell the user."""

import redis.exceptions as errors

from depute.records.settings import redact

# The server is not, or no longer, the one to ask, or it has lost the scripts. ASK is not followed: the slot's keys
# are then on two nodes, and a script must see them all.
_NEED_NEW_CONNECTION = {"NOSCRIPT", "READONLY", "NOREPLICAS", "MASTERDOWN", "CLUSTERDOWN", "MOVED", "ASK", "UNBLOCKED"}
_PASSING = _NEED_NEW_CONNECTION | {"BUSY", "MISCONF", "TRYAGAIN"}
LOGIN_ERRORS = (errors.AuthenticationError, errors.NoPermissionError)
MAKE_ROOM = "raise maxmemory, or drop ended work with `depute purge`"


class Unreplicated(errors.RedisError):
    """Too few replicas have confirmed what the server has."""


def needs_new_connection(reply: object) -> bool:
    return isinstance(reply, errors.ResponseError) and reply.status_code in _NEED_NEW_CONNECTION


def is_passing(error: Exception) -> bool:
    if isinstance(error, errors.ResponseError):
        return error.status_code in _PASSING
    return not isinstance(error, LOGIN_ERRORS)


def describe(error: Exception, url: str) -> str:
    redis = f"Redis at {redact(url)}"
    if isinstance(error, errors.OutOfMemoryError):
        return f"{redis} is out of memory (maxmemory), so nothing was written; {MAKE_ROOM}"
    if isinstance(error, LOGIN_ERRORS):
        return f"{redis} refused the user or password of the URL or of credential_provider: {error}"
    if isinstance(error, Unreplicated):
        return f"{redis} acknowledges nothing, since {error}; bring a replica back, or lower min_replicas"
    if isinstance(error, errors.AskError) and url.startswith("cluster"):
        return f"the namespace is moving to another node of {redis}; try again when its slot has arrived"
    if isinstance(error, errors.AskError):
        return f"{redis} is a node of a cluster; start the URL with cluster://, and set DEPUTE_BROKER_URL"
    if not is_passing(error):
        return f"{redis} answered with an error: {error}"
    cure = "check that it runs and that DEPUTE_REDIS_URL is right"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        cure = "give its authority's certificate as ssl_ca_certs in the URL, and use a host name that it was issued for"
    elif url.startswith("rediss") or "+tls:" in url:
        cure += ", with ssl_certfile and ssl_keyfile if it wants a client's certificate"
    return f"cannot use {redis} ({error}); {cure}"
