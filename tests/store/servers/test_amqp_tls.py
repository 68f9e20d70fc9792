"""TLS to an AMQP broker, against a listener that does no more than the handshake."""

import asyncio
import ssl
from contextlib import suppress

import pytest

from depute import Depute
from tests.store.servers.nodes import HOST

pytestmark = pytest.mark.heavy


async def test_a_broker_is_spoken_to_only_under_its_authority_and_its_own_host_name(tls):
    folder, greetings = tls.authority.parent, []
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls.authority)
    context.load_cert_chain(folder / "node.pem", folder / "node.key")
    context.verify_mode = ssl.CERT_REQUIRED

    async def listen(reader, writer):
        with suppress(OSError):
            greetings.append(await reader.read(4))
        writer.close()

    async def failure(host, query):
        url = f"amqps://u:p@{host}:{server.sockets[0].getsockname()[1]}/shop?{query}"
        with Depute(broker_url=url).celery.connection_for_write() as connection, pytest.raises(OSError) as raised:
            await asyncio.to_thread(connection.connect)
        return str(raised.value)

    async with await asyncio.start_server(listen, HOST, 0, ssl=context) as server:
        assert "CERTIFICATE_VERIFY_FAILED" in await failure(HOST, tls.identity)
        assert "Hostname mismatch" in await failure("localhost", tls.query)
        assert greetings == []
        await failure(HOST, tls.query)
        assert set(greetings) == {b"AMQP"}
