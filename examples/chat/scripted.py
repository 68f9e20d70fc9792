"""Stand-ins for a model, so that the chat runs with no API key. WORD_SECONDS sets how slowly they speak."""

import asyncio
import json
import os
import re
from collections import Counter
from collections.abc import AsyncIterator

from pydantic_ai import ModelMessage, ModelResponse, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

WORD_SECONDS = float(os.environ.get("WORD_SECONDS", "0.12"))
HELP = (
    'I am only a script. Say "research" and a topic, and I will hand it to two subagents. Say "fail" to see an error, '
    'or "research failure" to see a follow-up fail. While I speak you can stop me, send more, or reload the page.'
)
STARTED = (
    "I have asked a skimmer and a researcher to look into that. The skimmer needs a few seconds, and the researcher "
    "five minutes. Meanwhile you can reload the page, kill the worker, or edit your message to call them off."
)

_tries = Counter[str]()


def worker(seconds: float) -> FunctionModel:
    async def report(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[str]:
        await asyncio.sleep(seconds)
        yield f"Findings on {_news(messages)}: there is more to it than it seems."

    return FunctionModel(stream_function=report)


def assistant() -> FunctionModel:
    return FunctionModel(stream_function=_answer)


async def _answer(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    news = _news(messages)
    findings = re.findall(r"Findings on .+ seems\.", news)
    if any(isinstance(part, ToolReturnPart) for part in messages[-1].parts):
        reply = STARTED
    elif topic := re.search(r"^research\s+(.+)", news, re.IGNORECASE | re.MULTILINE):
        calls = [json.dumps({"subagent": name, "input": topic[1]}) for name in ("skimmer", "researcher")]
        yield {index: DeltaToolCall("delegate", call) for index, call in enumerate(calls)}
        return
    elif news.lower() == "fail" or any(one.startswith("Findings on failure") for one in findings):
        _fail_twice_in_three("follow-up" if findings else "reply")
        reply = " ".join(["This time it worked.", *findings])
    else:
        reply = " ".join(["Some of the work is in.", *findings]) if findings else HELP
    for word in re.findall(r"\S+\s*", reply):
        yield word
        await asyncio.sleep(WORD_SECONDS)


def _fail_twice_in_three(what: str) -> None:
    """So the turn fails, and so does its own retry, but the user's succeeds."""
    _tries[what] += 1
    if _tries[what] % 3:
        raise RuntimeError("the scripted model was asked to fail")


def _news(messages: list[ModelMessage]) -> str:
    """What the user said last, and any results that have come since the last answer."""
    answered = max((index for index, one in enumerate(messages) if isinstance(one, ModelResponse)), default=-1)
    parts = [part for message in messages[answered + 1 :] for part in message.parts]
    said = [str(part.content) for part in parts if isinstance(part, UserPromptPart)]
    results = [str(getattr(part, "content", "")) for part in parts if not isinstance(part, UserPromptPart)]
    return "\n".join([*said[-1:], *results]).strip()
