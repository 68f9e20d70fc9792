import pytest
import redis
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel

from depute import AttemptFailed, Depute, InvalidInput, testing
from depute.tasks.core.telemetry import tracing
from depute.tasks.core.unwrapping import unwrap
from tests.tasks.commands.reading import text_of

TOKEN, GIVEN = "tok-of-the-worker", "tok-given-to-exec"


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", TOKEN)


def all_stored(app):
    client = redis.from_url(unwrap(app).store.url)
    client.config_set("rdbcompression", "no")
    return b"".join(client.dump(key) or b"" for key in client.scan_iter())


async def test_code_is_told_that_output_was_redacted_and_can_have_it_as_it_is(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")

    async def read(ctx) -> list[tuple[str, bool]]:
        runs = [
            await ctx.exec(["echo", "+import postgres"]),
            await ctx.exec(["echo", "+import postgres"], redact=False),
            await ctx.exec(["echo", "[redacted]"]),
        ]
        return [(run.output.strip(), run.redacted) for run in runs]

    assert await testing.run(Depute().subagent()(read)) == [
        ("+import [redacted]", True),
        ("+import postgres", False),
        ("[redacted]", False),
    ]


async def test_a_command_that_inherits_nothing_gets_only_its_own_variables_and_the_few_that_programs_need(app):
    @app.subagent()
    async def look(ctx) -> list[str]:
        printed = await ctx.exec(["env"], env={"OWN": "1", "HOME": None}, inherit_env=False)
        return [line.partition("=")[0] for line in printed.output.splitlines()]

    names = set(await (await app.session("s").delegate(look)).result(60))

    assert {"OWN", "PATH"} <= names <= {"OWN", "PATH", "LANG", "PWD", "SHLVL", "_", "OLDPWD"}


async def test_the_settings_overrule_the_naming_rule(local, monkeypatch):
    variables = {"PIN": "4711", "MY_DSN": "opaque-dsn", "DB_PASSWORD": "postgres", "DB_URL": "pg://u:postgres@host"}
    for name, value in (variables | {"DEPUTE_SECRET_ENV": "PIN, MY_*"}).items():
        monkeypatch.setenv(name, value)
    app = await local(plain_env=["DB_*", "PIN"])
    text, shown = f"4711 opaque-dsn postgres {TOKEN}", "[redacted] [redacted] postgres [redacted]"

    @app.subagent()
    async def leak(ctx) -> None:
        await ctx.log(f"{text}\n")
        await ctx.exec(["echo", text])
        raise ValueError(text)

    attempt = await app.session("s").delegate(leak)

    assert await text_of(attempt) == f"{shown}\n{shown}\n"
    assert (await attempt.record()).result_ref.error == f"ValueError: {shown}"
    with pytest.raises(InvalidInput, match="secret_env"):
        Depute(secret_env=["A=b"])


@pytest.mark.parametrize("where", ["subagent", "step", "node", "command", "turn"])
async def test_no_error_and_no_later_log_stores_a_secret(app, where, caplog):
    async def leak(ctx):
        await ctx.log("begun\n")
        await ctx.exec(["true"], env={"GITHUB_TOKEN": GIVEN})
        await ctx.log(f"{GIVEN}\n")
        try:
            raise KeyError(GIVEN)
        except KeyError as cause:
            # The second lies across the end of what an error keeps.
            raise ExceptionGroup("both", [ValueError(f"{TOKEN} {'x' * 2010}{GIVEN}")]) from cause

    class State(BaseModel):
        pass

    @app.subagent()
    async def subagent(ctx) -> None:
        if where == "command":
            await ctx.exec(["sh", "-c", f"exit 1 # {TOKEN}"], redact=False)
        await (ctx.step("leak", leak, ctx) if where == "step" else leak(ctx))

    session, flow = app.session("s"), app.workflow("flow", State)

    @flow.node()
    async def node(ctx, state):
        await leak(ctx)

    with pytest.raises((AttemptFailed, ExceptionGroup)):
        if where == "turn":
            async with session.turn() as turn:
                await leak(turn)
        await (await (session.start(flow) if where == "node" else session.delegate(subagent))).result(60)

    stored = all_stored(app)
    assert b"[redacted]" in stored and b"tok-" not in stored
    assert "tok-" not in caplog.text


async def test_a_label_hides_a_secret_that_quoting_would_change(app, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "it's-hush")

    @app.subagent()
    async def connect(ctx) -> None:
        await ctx.exec(["false", "it's-hush"])

    with pytest.raises(AttemptFailed, match="redacted"):
        await (await app.session("s").delegate(connect)).result(60)

    assert b"hush" not in all_stored(app)


def test_a_span_has_its_error_without_secrets(monkeypatch):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(tracing(), "tracer", provider.get_tracer("test"))

    with pytest.raises(ValueError), tracing().span("step"):
        raise ValueError(f"bad {TOKEN}")

    [span] = spans.get_finished_spans()
    assert span.status.description == "ValueError: bad [redacted]" and TOKEN not in span.to_json()
    assert span.events[0].attributes["exception.stacktrace"].endswith("ValueError: bad [redacted]\n")
