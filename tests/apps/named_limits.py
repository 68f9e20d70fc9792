from depute import Budget, Depute
from tests.support.marks import gate, mark

app = Depute()
app.limit("api", concurrency=1, tokens="1000/h")
app.limit("tenant", cost="5/d", per="tenant")


@app.subagent()
async def call(ctx, name: str) -> None:
    async def ask_model():
        mark(name)
        await gate(name)
        await ctx.spend(tokens=10, cost=0.25)

    await ctx.step("model", ask_model, limits=["api", "tenant"], reserve=Budget(tokens=300))


@app.subagent()
async def spender(ctx, calls: int) -> int:
    async def ask_model(number):
        mark(f"model {number}")
        await ctx.spend(tokens=60)

    for number in range(calls):
        await ctx.step(f"model {number}", ask_model, number)
    return calls
