"""A chat whose replies stream in two halves. A worker with DOOMED set begins otherwise, and never ends one."""

import os

from depute import Depute
from tests.support.marks import gate, is_open

app = Depute()


@app.subagent()
async def child(ctx) -> str:
    await gate("child")
    return "found"


@app.continuation(retries=0)
async def chat(turn):
    text = turn.inputs[0]["content"] if turn.inputs else turn.results[0].output
    if text == "delegate":
        await turn.delegate(child)

    async def speak() -> str:
        if "DOOMED" in os.environ:
            await turn.log("Doomed")
            await gate("never")
        await turn.log("re: ")
        if text.startswith("slow"):
            await gate(text)
        if text == "fail" and not is_open("mended"):
            raise RuntimeError("a secret")
        await turn.log(text)
        return f"re: {text}"

    await turn.append({"role": "assistant", "content": await turn.step("speak", speak)})
