import logging
import os

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from depute import Depute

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
