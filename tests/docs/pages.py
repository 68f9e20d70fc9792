"""The docs' pages and their snippets."""

import ast
import inspect
import re
from contextlib import asynccontextmanager

import depute
from tests.support.fleet import ROOT

PAGES = sorted(str(path.relative_to(ROOT)) for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")))
EXPORTS = {name: getattr(depute, name) for name in depute.__all__}


def fenced(text):
    """The language and the body of each snippet."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)


def blocks(page, language="python"):
    return [body for its_language, body in fenced((ROOT / page).read_text()) if its_language == language]


async def execute(snippets, names):
    """Runs the snippets in order, in one namespace. They may await."""
    for snippet in snippets:
        running = eval(compile(snippet, "<snippet>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.iscoroutine(running):
            await running
    return names


@asynccontextmanager
async def following(page):
    """Runs the page's first snippet, which declares its app, and gives its names and the other snippets."""
    first, *rest = blocks(page)
    names = await execute([first], {})
    async with names["app"].local():
        yield names, rest
