import subprocess

from depute import Depute

app = Depute()


@app.subagent()
def leave_orphans(ctx) -> list[int]:
    command = ctx.exec(["sh", "-c", "sleep 60 & exit 3"], check=False)
    return [command.exit_code, subprocess.run(["sh", "-c", "true & exit 4"]).returncode]
