import json

from depute import Budget
from tests.support.waiting import until, until_record


async def test_one_trace_runs_from_caller_to_child_to_continuation_and_into_the_log(fleet):
    module, path = fleet.load("traced", lease_seconds=10), fleet.folder / "spans"
    worker = await fleet.worker("--log-json", SPANS=str(path))

    with module.provider.get_tracer("test").start_as_current_span("request") as request:
        await module.app.session("s").delegate(module.parent)
    await until(lambda: "continuation" in path.read_text() and path.read_text().endswith("\n"), "the last span")

    spans = {span["name"]: span for span in map(json.loads, path.read_text().splitlines())}
    caller = request.get_span_context()
    names = {span["context"]["span_id"]: name for name, span in spans.items()} | {f"{caller.span_id:#018x}": "request"}
    assert {span["context"]["trace_id"] for span in spans.values()} == {f"{caller.trace_id:#034x}"}
    assert {name: names[span["parent_id"]] for name, span in spans.items()} == {
        "subagent parent": "request",
        "subagent child": "subagent parent",
        "step 'speak'": "subagent child",
        "continuation:default": "request",
    }
    assert [name for name, span in spans.items() if span["status"]["status_code"] == "ERROR"] == ["subagent child"]

    (line,) = (json.loads(line) for line in worker.log.read_text().splitlines() if "two" in line and "lines" in line)
    assert line["attempt_id"] == spans["subagent child"]["attributes"]["depute.attempt_id"]
    assert (line["message"], line["session_id"], line["generation"]) == ("two\nlines", "s", 1)
    assert line["trace_id"] == f"{caller.trace_id:032x}"


async def test_the_span_of_an_attempt_is_an_error_however_it_failed(fleet):
    module, path = fleet.load("traced", lease_seconds=10, max_artifact_bytes=2**20), fleet.folder / "spans"
    await fleet.worker(SPANS=str(path))
    session = module.app.session("s", profile="unserved")
    expected = {
        "subagent child": "execution_error",
        "subagent exits": "execution_error",
        "subagent mistyped": "invalid_result",
        "subagent slow": "timeout",
        "subagent lavish": "budget",
        "subagent wordy": "artifact_quota",
        "command false": "execution_error",
        "workflow doomed": "execution_error",
        "subagent stopped": None,
    }

    for name in ("child", "exits", "mistyped", "wordy", "false"):
        await session.delegate(name)
    await session.delegate("lavish", budget=Budget(tokens=1))
    await session.start(module.doomed, {})
    stopped = await session.delegate("stopped")
    await fleet.until_marked("stopped")
    await stopped.cancel()
    for timeout in (0.5, 4, 30):  # one that passes while the attempt is queued leaves no span
        if (await until_record(await session.delegate("slow", timeout=timeout), execution_status="failed")).started_at:
            break

    def ended():
        spans = {span["name"]: span for span in map(json.loads, path.read_text().split("\n")[:-1])}
        return spans.keys() >= expected.keys() and spans

    spans = await until(ended, "every span")
    for name, category in expected.items():
        status = {"status_code": "ERROR", "description": category} if category else {"status_code": "UNSET"}
        assert (name, spans[name]["status"]) == (name, status)
    assert spans["subagent child"]["attributes"]["error.type"] == "RuntimeError"
    assert [event["name"] for event in spans["subagent child"]["events"]] == ["exception"]
