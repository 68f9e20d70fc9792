"""LangGraph with its Postgres checkpointer and durability="sync", as one node in a loop, its fastest shape.

It runs in the caller, with no queue and no worker.
"""

import os
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypedDict

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import END, START, StateGraph

from bench.lab import Lab
from bench.systems import Client


class Count(TypedDict):
    count: int
    up_to: int


def start(lab: Lab) -> str:
    return lab.postgres()


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Client]:
    os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
    graph = StateGraph(Count).add_node("add_one", lambda state: {"count": state["count"] + 1})
    graph.add_edge(START, "add_one")
    graph.add_conditional_edges("add_one", lambda state: "add_one" if state["count"] < state["up_to"] else END)
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
        compiled = graph.compile(checkpointer=saver)

        async def submit(job: str, number: int) -> Any:
            config: Any = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": number + 10}
            return compiled.invoke({"count": 0, "up_to": number}, config, durability="sync")

        async def result(state: Any) -> int:
            return int(state["count"])

        yield Client(submit, result)
