import subprocess

from depute import Depute, Worktree
from tests.support.marks import mark
from tests.support.waiting import pause
from tests.tasks.commands.repositories import sh

app = Depute()


def held(name):
    """Shell that marks the name, and waits for its gate."""
    return f'echo "{name} $$" >> "$MARKS"; until [ -e "$MARKS.{name}" ]; do sleep 0.05; done'


async def edit(ctx, name):
    await ctx.exec(sh(f"echo {name} 1 >> notes; git commit -qam first; echo new > {name}.txt"))
    await ctx.exec(sh(f"echo {name} 2 >> notes; git add -A; git commit -qm second; {held(name)}"))
    return (ctx.workspace / "notes").read_text()


editor = app.subagent(name="editor")(edit)
far_editor = app.subagent(name="far_editor", queue="far")(edit)


@app.subagent()
async def scripted(ctx, scripts: list[str]) -> str:
    return [(await ctx.exec(sh(script))).output for script in scripts][-1]


@app.subagent()
async def merger(ctx, name: str) -> str:
    async def get_branch() -> str:
        child = await ctx.delegate(far_editor, name, worktree=Worktree("~/shop", remote="origin"))
        await child.result()
        return (await child.record()).workspace.branch

    branch = await ctx.step("get", get_branch)
    await ctx.exec(sh(f"git merge -q --no-ff --no-edit {branch}; {held('merged')}"))
    return (ctx.workspace / "notes").read_text()


@app.subagent()
async def sharer(ctx, name: str) -> str:
    await ctx.exec(sh("echo parent >> notes"))
    await (await ctx.delegate(editor, name)).result()
    return (ctx.workspace / "notes").read_text()


@app.subagent()
async def approver(ctx, how: str) -> str:
    """Its program asks for one thing the first time, and for another once it is started again."""
    script = 'if [ -e "$MARKS.again" ]; then echo "Delete the tests?"; else echo "Edit calc.py?"; fi; read a; echo $a'
    program = await ctx.exec(["sh", "-c", script], background=True)
    while "?" not in program.output:
        await pause(0.01)
    prompt = program.output.strip()
    asking = program.ask(prompt) if how == "tied" else ctx.ask(prompt, key="approval" if how == "keyed" else None)
    await program.send("yes\n" if await asking else "no\n")
    mark("answered")
    await program.wait()
    return " ".join(program.output.split())


@app.subagent()
def committer(ctx) -> None:
    """Outside any step, so that each owner ends with another commit."""
    subprocess.run(sh('git commit -q --allow-empty -m "${HOME##*/}"'), cwd=ctx.workspace, check=True)
