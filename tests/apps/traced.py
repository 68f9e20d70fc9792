import asyncio
import logging
import os

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic import BaseModel

from depute import Depute
from tests.support.marks import mark

app = Depute()
provider = TracerProvider()

if "SPANS" in os.environ:  # only in the worker, so that the tests' own process keeps no provider
    spans = open(os.environ["SPANS"], "a")  # noqa: SIM115
    exporter = ConsoleSpanExporter(out=spans, formatter=lambda span: span.to_json(indent=None) + "\n")
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)


@app.subagent()
def child(ctx) -> None:
    ctx.step("speak", logging.getLogger("agents").warning, "two\nlines")
    raise RuntimeError("broken")


@app.subagent()
async def parent(ctx) -> None:
    await ctx.wait([await ctx.delegate(child)])


@app.continuation()
async def wake(turn) -> None: ...


@app.subagent()
def exits(ctx) -> None:
    raise SystemExit(1)


@app.subagent()
async def mistyped(ctx) -> int:
    return "one"


@app.subagent()
async def slow(ctx) -> None:
    await asyncio.Event().wait()


@app.subagent()
async def lavish(ctx) -> None:
    await ctx.spend(tokens=2)


@app.subagent()
async def wordy(ctx) -> str:
    return "a" * 2**21


@app.subagent()
async def stopped(ctx) -> None:
    mark("stopped")
    await asyncio.Event().wait()


class Nothing(BaseModel):
    pass


app.command("false", ["false"])
doomed = app.workflow("doomed", Nothing)


@doomed.node()
async def only(ctx, state) -> None:
    raise RuntimeError("broken")
