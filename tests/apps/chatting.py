"""A chat whose turns can be held, so that their workers can be killed."""

from depute import Depute
from tests.support.marks import gate, mark

app = Depute()


@app.subagent()
async def child(ctx) -> str:
    await gate("child")
    return "found"


@app.continuation()
async def chat(turn):
    text = " ".join(message["content"] for message in turn.inputs)
    if text == "delegate":
        await turn.delegate(child)
    if text == "compact":
        await turn.step("compact", turn.compact, ["summary"])
    if text in ("delegate", "compact"):
        mark("replying")
        await gate("reply")
    words = [text, *await turn.messages(), *(result.output for result in turn.results)]
    await turn.append({"role": "assistant", "content": f"re: {' '.join(filter(None, words))}"})
