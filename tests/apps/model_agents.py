from pydantic_ai import Agent

from depute import Depute
from depute.integrations.pydantic_ai import parent, subagent
from tests.integrations.clients import model
from tests.support.marks import gate, mark

app = Depute()


async def look_up(topic: str) -> str:
    mark(f"look up {topic}")
    await gate(topic)
    return f"notes on {topic}"


@app.subagent()
async def echo(ctx, text: str) -> str:
    return f"echo:{text}"


writer = subagent(app, Agent(model("writer"), name="writer", tools=[look_up]), subagents=[echo])
chat = parent(app, Agent(model("chat"), tools=[look_up]))
