"""A pydantic-ai subagent that both the first release and this one can run."""

from depute import Budget, Context, Depute
from tests.integrations.libraries import declare

app = Depute()
declare("pydantic_ai", app, "agent", subagents=["echo"], budget=Budget(turns=20))


@app.subagent()
async def echo(ctx: Context, text: str) -> str:
    return f"echo:{text}"
