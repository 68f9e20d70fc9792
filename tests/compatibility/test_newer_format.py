"""A namespace that a later release has taken over is refused by every way in, and left as it is."""

from contextlib import contextmanager

import httpx
import pytest

from depute import StoreUnavailable
from depute.store.scripts import FORMAT
from depute.web import create_app
from tests.compatibility import dumps
from tests.support.waiting import until

HEADER, ROWS = dumps.read(dumps.FORMAT_1)
REFUSAL = f"stored in format {FORMAT + 1}"


@contextmanager
def untouched(redis):
    """Only keys that Redis expires may go."""
    before = dumps.dump(redis.url)
    yield
    after = {row["key"]: row["value"] for row in dumps.dump(redis.url)}
    assert after == {row["key"]: row["value"] for row in before if row["key"] in after or "ttl" not in row}


def take_over(redis):
    """Raises the mark, as a later release does. It closes nobody's connection."""
    redis.client.hset(f"{dumps.PREFIX}meta", "format", FORMAT + 1)


@pytest.fixture
def app(fleet):
    """The work in it is overdue, so any sweep or worker that got in would change it."""
    dumps.load(fleet.redis.url, ROWS)
    take_over(fleet.redis)
    fleet.monkeypatch.setenv("FIXTURE_CLOCK_SHIFT", "86400000")
    with untouched(fleet.redis):
        yield fleet.load("format_1").app


async def test_a_client_is_refused(app):
    async def take_turn():
        async with session.turn():
            pass

    session, attempt = app.session("chat"), app.attempt(HEADER["ids"]["queued"])
    for call in (attempt.record, attempt.result, attempt.cancel, session.wait, session.delete, take_turn):
        with pytest.raises(StoreUnavailable, match=REFUSAL):
            await call()
    with pytest.raises(StoreUnavailable, match="upgrade Depute"):
        await session.delegate("repeat", 1)


async def test_the_http_api_is_refused(app):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(create_app(app)), base_url="http://localhost") as client:
        for reply in (
            await client.get("/v1/attempts"),
            await client.post("/v1/sessions/chat/attempts", json={"name": "repeat", "input": 1}),
        ):
            assert (reply.status_code, REFUSAL in reply.text) == (503, True)


@pytest.mark.heavy
@pytest.mark.parametrize("command", ["worker", "beat", "ps", "delegate repeat 1", "cancel -s chat"])
async def test_a_command_exits_and_says_why(app, fleet, command):
    process = fleet.spawn("-m", "depute", "-A", fleet.target, *command.split())
    assert await fleet.until_exited(process) == 5
    (line,) = process.log.read_text().splitlines()
    assert REFUSAL in line


@pytest.mark.heavy
@pytest.mark.parametrize("command", ["worker --pool threads", "beat"])
async def test_celerys_own_commands_say_why_they_do_nothing(app, fleet, command):
    process = fleet.spawn("-m", "celery", "-A", f"{fleet.target}.celery", *command.split())
    await until(lambda: REFUSAL in process.log.read_text(), "the refusal")


@pytest.mark.heavy
async def test_processes_that_are_running_stop_writing_when_the_format_changes(fleet):
    app = fleet.load("format_1").app
    beat, worker = fleet.beat(), await fleet.worker()
    await app.session("chat").delegate("lost_twice")
    await fleet.until_marked("holding lost_twice")

    async def is_ticking():
        return (await fleet.inspector.fleet()).beat_at

    await until(is_ticking)
    take_over(fleet.redis)

    with untouched(fleet.redis):
        with pytest.raises(StoreUnavailable, match=REFUSAL):
            await app.session("chat").delegate("repeat", 1)
        await until(lambda: all(REFUSAL in one.log.read_text() for one in (worker, beat)), "their refusals")
