"""A chat whose agent delegates research, and speaks up by itself when that ends.

It needs the extras web, pydantic-ai and embedded. In this folder, in two terminals:

    depute -A chat:app dev
    uvicorn chat:web --timeout-graceful-shutdown 1

Then open http://127.0.0.1:8000/. A script stands in for the model, unless MODEL names one that pydantic-ai knows.
"""

import hashlib
import os
import secrets
from pathlib import Path

import scripted
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from pydantic_ai import Agent

from depute import Depute, Session
from depute.integrations.pydantic_ai import parent, subagent
from depute.web import chat_router

MODEL = os.environ.get("MODEL")
STATIC = Path(__file__).with_name("static")

app = Depute()
skimmer = subagent(
    app,
    Agent(MODEL or scripted.worker(seconds=4), instructions="Say in two sentences what matters most about the topic."),
    name="skimmer",
    description="Takes a quick look at one topic. Its input is the topic.",
)
researcher = subagent(
    app,
    Agent(MODEL or scripted.worker(seconds=300), instructions="Research the topic in depth, and report on it."),
    name="researcher",
    description="Researches one topic in depth. Its input is the topic.",
    timeout=900,
)
parent(
    app,
    Agent(MODEL or scripted.assistant(), instructions="Delegate research, say so, and sum it up when it arrives."),
    subagents=[skimmer, researcher],
    retries=1,
)


def session_of(request: Request) -> Session:
    """Each browser has a chat of its own. With logins, this is where you would name the user."""
    if not (secret := request.cookies.get("chat")):
        raise HTTPException(401, "Reload the page, with cookies allowed.")
    # Operators see a session's id, and must not learn the cookie from it.
    return app.session(f"browser/{hashlib.sha256(secret.encode()).hexdigest()[:32]}")


web = FastAPI(openapi_url=None)
web.include_router(chat_router(app, session_of), prefix="/api/chat")
web.mount("/static", StaticFiles(directory=STATIC))


@web.get("/")
async def page(request: Request) -> FileResponse:
    headers = {"Cache-Control": "no-store", "Content-Security-Policy": "default-src 'self'; img-src data:"}
    response = FileResponse(STATIC / "index.html", headers=headers)
    secret = request.cookies.get("chat") or secrets.token_urlsafe(32)
    response.set_cookie("chat", secret, max_age=30 * 86400, httponly=True, secure=request.url.scheme == "https")
    return response
