from tests.support.waiting import PATIENCE, until, until_record


async def result_of(app, definition, input="go", **options):
    return await (await app.session("s").delegate(definition, input, **options)).result(PATIENCE)


async def answer_for_a_new_owner(attempt, session, answer):
    """Answers the attempt's question once it has been unloaded, and returns that question."""
    [question] = await until(session.questions)
    await until_record(attempt, waiting_reason="question", owner_lease=None)
    await session.answer(question.id, answer)
    return question
