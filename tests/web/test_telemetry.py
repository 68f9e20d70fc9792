import logging
import subprocess
import sys

from depute.tasks.core import telemetry
from depute.workers.logs import TextFormatter

PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


async def test_a_remote_callers_trace_reaches_the_attempt_and_a_mangled_one_is_dropped(agents, http):
    for sent, stored in ((PARENT, {"traceparent": PARENT}), ("nonsense", {})):
        body = {"name": "echo", "input": "a"}
        accepted = await http.post("/v1/sessions/s/attempts", json=body, headers={"traceparent": sent})

        assert (await agents.app.attempt(accepted.json()["attempt_id"]).record()).trace_context == stored


async def test_a_text_log_line_names_its_attempt_and_stays_one_line(agents, caplog):
    caplog.handler.setFormatter(TextFormatter())

    attempt = await agents.app.session("a\nb").delegate(agents.broken, "x")
    await agents.app.session("a\nb").wait()
    logging.getLogger("agents").warning("outside")

    assert f'about to break [attempt_id="{attempt.id}" session_id="a\\nb" generation=1]\n' in caplog.text
    assert caplog.text.endswith("agents: outside\n")


async def test_no_span_is_made_without_a_tracer_provider(agents, monkeypatch):
    monkeypatch.setattr(telemetry.tracing(), "tracer", None)

    attempt = await agents.app.session("s").delegate(agents.echo, "a")

    assert await attempt.result(40) == "a"
    assert (await attempt.record()).trace_context == {}


def test_attempts_run_where_opentelemetry_is_not_installed():
    program = """
import sys
sys.modules["opentelemetry"] = None
import depute
app = depute.Depute()
@app.subagent()
def one(ctx) -> int: return ctx.step("one", int, "1")
with app.sync.local():
    print(app.sync.session("s").delegate(one).result(40))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"
