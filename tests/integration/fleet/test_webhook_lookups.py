import asyncio
import threading

from sandpool_worker.webhooks import transport
from sandpool_worker.webhooks.transport import Message


def test_name_servers_that_hang_hold_up_no_other_webhook(monkeypatch):
    answered = threading.Event()

    def resolve(url, _allow):
        if "slow" in url:
            answered.wait(60)
        raise OSError("looked up")

    async def send_all():
        def send(host):
            return transport.send(f"http://{host}.invalid", Message("POST", b"", {}), "", 30)

        slow = [asyncio.create_task(send("slow")) for _ in range(50)]
        await asyncio.sleep(0)
        quick = await send("quick")
        answered.set()
        await asyncio.gather(*slow)
        return quick

    monkeypatch.setattr(transport, "resolve_target", resolve)

    assert asyncio.run(send_all()).error == "looked up"
