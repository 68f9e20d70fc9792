"""The app that docker-compose.yml runs until you give it your own."""

from collections import Counter

from depute import Context, Depute, Turn

app = Depute()


def commonest(text: str) -> dict[str, int]:
    return dict(Counter(text.lower().split()).most_common(5))


@app.subagent()
async def count_words(ctx: Context, text: str) -> dict[str, int]:
    """Count the commonest words of a text."""
    return await ctx.step("count", commonest, text)


@app.continuation()
async def wake(turn: Turn) -> None:
    """Note each result in the session's transcript."""
    await turn.append(*(result.summary for result in turn.results))
