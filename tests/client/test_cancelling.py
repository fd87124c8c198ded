import asyncio

from sandpool import AsyncClient


def test_a_wait_ends_at_whichever_turn_of_the_loop_it_is_cancelled(bare_fleet):
    async def outcomes():
        async with AsyncClient(bare_fleet.redis.url, namespace=bare_fleet.namespace) as client:
            handle = await client.submit("pass")
            for turns in range(40):
                waiting = asyncio.create_task(handle.result(timeout=2))
                for _ in range(turns):
                    await asyncio.sleep(0)
                waiting.cancel()
                (outcome,) = await asyncio.gather(waiting, return_exceptions=True)
                yield type(outcome)

    async def collect():
        return {outcome async for outcome in outcomes()}

    assert asyncio.run(collect()) == {asyncio.CancelledError}
