"""A chat backend whose agent delegates, and whose follow-up is pushed to the browser when the work ends.

It needs the extras web, pydantic-ai and embedded, and OPENAI_API_KEY, or MODEL naming any model that pydantic-ai
knows. In this folder, in two terminals:

    depute -A chat:app dev
    uvicorn chat:web

It has no logins: whoever knows a chat's id can read it.
"""

import json
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from pydantic_ai import Agent, ModelResponse, UserPromptPart

from depute import Depute, Event, InvalidInput
from depute.integrations.pydantic_ai import messages, parent, subagent

MODEL = os.environ.get("MODEL", "openai:gpt-5.5")

app = Depute()
researcher = subagent(
    app,
    Agent(MODEL, instructions="Research the topic in depth, and report what you found."),
    name="researcher",
    description="Researches one topic. Its input is the topic.",
    timeout=600,
)
assistant = parent(
    app,
    Agent(MODEL, instructions="Delegate research, say that you have, and sum it up when it arrives."),
    subagents=[researcher],
)
web = FastAPI()


@web.exception_handler(InvalidInput)
async def refuse(request: Request, error: InvalidInput) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)


@web.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@web.post("/chats/{chat_id}/messages", status_code=204)
async def say(chat_id: str, text: Annotated[str, Body(embed=True, min_length=1)]) -> None:
    """The reply goes out with the events, just as a later follow-up does."""
    await assistant.run(chat_id, text)


@web.get("/chats/{chat_id}/events")
async def follow(chat_id: str, last_event_id: Annotated[str | None, Header()] = None) -> StreamingResponse:
    """A browser that reconnects sends the last id that it saw, so it misses nothing and sees nothing twice."""
    events = app.session(chat_id).events(last_event_id)

    async def stream() -> AsyncIterator[str]:
        async for event in events:
            if lines := lines_of(event):
                yield f"id: {event.cursor}\ndata: {json.dumps(lines)}\n\n"

    return StreamingResponse(stream(), media_type="text/event-stream")


def lines_of(event: Event) -> list[tuple[str, str]]:
    """Who said what."""
    if event.type in ("started", "finished") and event.kind != "turn":
        return [("status", f"{event.name} {event.status or 'started'}")]
    lines = []
    for message in messages(event.entries):
        if isinstance(message, ModelResponse):
            lines += [("assistant", message.text)] if message.text else []
        else:
            lines += [("user", str(part.content)) for part in message.parts if isinstance(part, UserPromptPart)]
    return lines
