import asyncio
import sys

from depute import Depute
from tests.support.marks import gate, mark

app = Depute()

# A family that heeds no polite signal. It prints the pids of both.
STUBBORN = ["sh", "-c", "trap '' TERM HUP; sleep 600 & echo pids $$ $! end; wait"]
GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]

repl = app.command("repl", [sys.executable, "-q"], pty=True, env={"PYTHON_BASIC_REPL": "1"})
printer = app.command("printer", ["printf", "{input}"])


@app.subagent()
async def family(ctx) -> str:
    first = await ctx.exec(["sh", "-c", "echo first $$"])
    if ctx.generation == 1:
        await asyncio.gather(ctx.exec(STUBBORN), ctx.exec(STUBBORN, pty=True))
    else:
        for pty in (False, True):
            await (await ctx.exec(STUBBORN, pty=pty, background=True)).kill()
    return first.output


@app.subagent(session_concurrency=1)
async def editor(ctx, name: str) -> str:
    await ctx.exec(["sh", "-c", "echo draft > notes.txt"])
    mark(name)
    await gate(name)
    return (ctx.workspace / "notes.txt").read_text()
