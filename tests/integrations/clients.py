"""Clients of the scripted server, which fail at once where there is none."""

import os
import re
from functools import cache


@cache
def _ssl_context():
    import ssl

    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def openai_client():
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient

    # Loading the system's certificates would take longer than most of these tests.
    http = DefaultAsyncHttpxClient(verify=_ssl_context())
    # By default a connection gets five seconds, which a loop on a busy machine can spend on its first imports.
    url = os.environ["OPENAI_BASE_URL"]
    return AsyncOpenAI(base_url=url, api_key="unused", max_retries=0, timeout=600, http_client=http)


def model(name):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=openai_client()))


def attempt_in(text):
    return re.search(r"att_[0-9a-f]+", text)[0]


def chat_openai(name, **options):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=name, base_url=os.environ["OPENAI_BASE_URL"], api_key="unused", max_retries=0, **options)
