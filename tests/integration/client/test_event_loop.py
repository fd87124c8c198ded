import asyncio
import time

from sandpool import AsyncClient
from sandpool.client.base import CALL_RETRY_S


def test_a_wait_ends_at_whichever_turn_of_the_loop_it_is_cancelled(bare_fleet):
    async def outcomes():
        async with AsyncClient(bare_fleet.redis.url, namespace=bare_fleet.namespace) as client:
            handle = await client.submit("pass")
            for turns in range(40):
                waiting = asyncio.create_task(handle.result(timeout=30))
                for _ in range(turns):
                    await asyncio.sleep(0)
                waiting.cancel()
                (outcome,) = await asyncio.gather(waiting, return_exceptions=True)
                yield type(outcome)

    async def collect():
        return {outcome async for outcome in outcomes()}

    assert asyncio.run(collect()) == {asyncio.CancelledError}


def test_a_loop_that_stalls_while_it_connects_does_not_take_redis_for_away(bare_fleet):
    async def submit_two():
        async with AsyncClient(bare_fleet.redis.url, namespace=bare_fleet.namespace) as client:
            await client.submit("pass")
            both = asyncio.gather(client.submit("1"), client.submit("2"))  # One has to connect.
            await asyncio.sleep(0)
            time.sleep(CALL_RETRY_S + 0.1)
            return await both

    assert len(asyncio.run(submit_two())) == 2
