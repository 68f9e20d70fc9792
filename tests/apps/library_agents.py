import os

from depute import Depute
from tests.integrations.libraries import declare
from tests.support.marks import gate

app = Depute()
library = os.environ["AGENT_LIBRARY"]


@app.subagent()
async def echo(ctx, text: str) -> str:
    if text.startswith("slow"):
        await gate(text)
    return f"echo:{text}"


if os.environ.get("IS_WORKER"):  # the test itself delegates by name, and so need not import the library
    declare(library, app, "agent", subagents=[echo], overload_retries=3)
