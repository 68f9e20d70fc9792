import os

from depute import Budget, Depute
from tests.integrations.libraries import declare
from tests.support.marks import gate

app = Depute()
tenant = app.limit("tenant", tokens="100000/d", concurrency=1, per="tenant")
library = os.environ["AGENT_LIBRARY"]


@app.subagent()
async def echo(ctx, text: str) -> str:
    if text.startswith("slow"):
        await gate(text)
    return f"echo:{text}"


if os.environ.get("IS_WORKER"):  # the test itself delegates by name, and so need not import the library
    declare(library, app, "agent", subagents=[echo], overload_retries=3)
    declare(library, app, "limited", limits=[tenant])
    declare(library, app, "reserving", limits=["tenant"], reserve=Budget(tokens=500))
