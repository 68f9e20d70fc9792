"""An agent's tokens, as the followers of its session get them."""

from pydantic_ai import Agent
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from depute.integrations.pydantic_ai import messages, parent
from tests.integrations.model_server import Say, call
from tests.integrations.test_pydantic_ai import model
from tests.support.following import shown, take, texts


async def test_a_parents_tokens_reach_a_follower_before_its_answer_is_whole(app, gates):
    async def tokens(history, info):
        yield "Good "
        await gates["seen"].wait()
        yield "morning."

    parent(app, Agent(FunctionModel(stream_function=tokens)))

    async with app.local():
        following = app.session("s").events(text=True)
        await app.session("s").delegate("echo", "a")
        first = await take(following, "delta")
        gates["seen"].set()
        events = first + await take(following)

    assert texts(events) == ["Good ", "morning."]
    assert messages(events[-2].entries)[-1].text == "Good morning."


async def test_a_line_break_parts_the_answers_of_one_turn(app, models):
    chat = parent(app, Agent(model("chat")))
    models.scripts["chat"] = [Say("Let me look.", [call("wait_subagent", timeout=0)]), "Nothing."]

    async with app.local():
        await chat.run("s", "Any news?")
        events = await take(app.session("s").events(text=True))
        output = [page.text async for page in app.attempt(events[0].attempt_id).output()]

    assert (shown(events), "".join(output)) == ("Let me look.\nNothing.", "Let me look.\nNothing.\n")


async def test_an_answer_that_breaks_off_is_withdrawn_when_it_is_asked_for_again(app):
    asked = []

    async def tokens(history, info):
        asked.append(True)
        yield "The answer "
        if len(asked) == 1:
            raise ModelHTTPError(500, "model")
        yield "is 42."

    parent(app, Agent(FunctionModel(stream_function=tokens)))

    async with app.local():
        await app.session("s").delegate("echo", "a")
        events = await take(app.session("s").events(text=True))

    assert (texts(events, "reset"), shown(events)) == ([""], "The answer is 42.")


async def test_a_model_that_cannot_stream_answers_with_no_deltas(app):
    whole = FunctionModel(lambda history, info: ModelResponse([TextPart("At once.")]))
    chat = parent(app, Agent(whole), stream=False)

    async with app.local():
        assert (await chat.run("s", "Hello")).output == "At once."
        assert texts(await take(app.session("s").events(text=True))) == []
