from depute import Depute
from tests.support.marks import gate

print("an app may print as it is imported")
app = Depute()


@app.subagent()
async def held(ctx, name: str) -> str:
    """Ends when its gate opens."""
    await gate(name)
    return f"passed:{name}"


@app.continuation()
async def wake(turn) -> None:
    await turn.append(turn.prompt)
