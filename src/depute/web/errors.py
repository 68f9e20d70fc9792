"""The one shape of an error: `{"error": {"code", "message"}}`, and for a stopped turn its `reason`."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from depute.records import errors


class Problem(BaseModel, use_attribute_docstrings=True):
    code: str
    message: str
    reason: str | None = None
    """Only `turn_stopped`, on a conflict: somebody ended the turn, and it was not lost in an outage."""


class Error(BaseModel):
    error: Problem


RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "The request is refused, and the message says why."},
    503: {"model": Error, "description": "Redis cannot be reached."},
}
_RAISED: dict[type[Exception], tuple[int, str]] = {
    errors.InvalidInput: (422, "invalid_input"),
    errors.NotFound: (404, "not_found"),
    errors.ResultExpired: (410, "result_expired"),
    errors.Conflict: (409, "conflict"),
    errors.LimitExceeded: (429, "limit_exceeded"),
    errors.Denied: (403, "denied"),
    errors.StoreUnavailable: (503, "store_unavailable"),
}
_CODES = {400: "invalid_input", 403: "denied", 413: "body_too_large"}


def respond(status: int, code: str, message: str, headers: Mapping[str, str] | None = None, **more: str) -> Response:
    # Escaped to ASCII, since a message may quote a lone surrogate.
    body = json.dumps({"error": {"code": code, "message": message} | more})
    return Response(body, status, {"Retry-After": "1"} if status == 503 else headers, "application/json")


def refuse(error: HTTPException) -> Response:
    code = _CODES.get(error.status_code) or HTTPStatus(error.status_code).name.lower()
    return respond(error.status_code, code, error.detail, error.headers)


def _describe(problem: Mapping[str, Any]) -> str:
    if problem["type"] == "json_invalid":
        return f"the body is not valid JSON: {problem['ctx']['error']} at character {problem['loc'][-1]}"
    if problem["loc"] == ("body",):
        return "the body must be a JSON object, sent with Content-Type: application/json"
    return f"{'.'.join(map(str, problem['loc'])):.200}: {problem['msg'].removeprefix('Value error, ')}"


async def _handle(request: Request, error: Exception) -> Response:
    if isinstance(error.__cause__, RecursionError):  # of FastAPI's parser
        return respond(422, "invalid_input", "the body nests too deeply (max_json_depth); flatten it")
    if isinstance(error, HTTPException):
        return refuse(error)
    if isinstance(error, RequestValidationError):
        return respond(422, "invalid_input", "; ".join(map(_describe, error.errors()[:5])))
    if isinstance(error, errors.TurnStopped):
        return respond(409, "conflict", str(error), reason="turn_stopped")
    for kind, (status, code) in _RAISED.items():
        if isinstance(error, kind):
            return respond(status, code, str(error))
    return respond(500, "internal_error", "this is a bug in Depute, and the server's log has its traceback")


def install(server: FastAPI) -> None:
    for kind in (HTTPException, RequestValidationError, *_RAISED, Exception):
        server.add_exception_handler(kind, _handle)
