"""What Depute relies on in redis-py beyond its documented interface. These must hold before its cap is raised."""

import inspect
import socket

import pytest
import redis.exceptions as errors
from redis.connection import (
    URL_QUERY_ARGUMENT_PARSERS,
    AbstractConnection,
    Connection,
    DefaultParser,
    SSLConnection,
    UnixDomainSocketConnection,
)

from depute.store import url_options
from depute.store.connections import connect, disconnect, socket_of


def test_a_new_connection_has_a_socket_with_no_reply_left_unread_and_closes_it(redis):
    connection = connect(f"{redis.url}?db=1&client_name=wire")
    wire = socket_of(connection)
    wire.sendall(b"PING\r\n")

    assert isinstance(wire, socket.socket)
    assert wire.recv(100) == b"+PONG\r\n"
    disconnect(connection)
    assert wire.fileno() == -1


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("OOM", errors.OutOfMemoryError),
        ("NOAUTH", errors.AuthenticationError),
        ("NOPERM", errors.NoPermissionError),
        ("MOVED", errors.AskError),
        ("NOREPLICAS", errors.ResponseError),
    ],
)
def test_an_error_reply_becomes_an_exception_that_keeps_its_code(code, kind):
    error = DefaultParser.parse_error(f"{code} 1 host:1")

    assert (isinstance(error, kind), error.status_code) == (True, code)


def test_each_option_of_redis_py_is_taken_or_ignored_or_refused_on_purpose():
    classes = (AbstractConnection, Connection, SSLConnection, UnixDomainSocketConnection)
    offered = {name for one in classes for name in inspect.signature(one.__init__).parameters} - {"self", "kwargs"}
    taken = url_options.ADDRESS | url_options.TLS | url_options.TUNING

    assert taken <= offered
    assert (offered | set(URL_QUERY_ARGUMENT_PARSERS)) - taken - url_options.IGNORED - url_options.INERT == {
        *("command_packer", "driver_info", "maint_notifications_config", "oss_cluster_maint_notifications_handler"),
        *("parser_class", "redis_connect_func", "retry", "socket_keepalive_options", "socket_type", "timeout"),
    }
