import asyncio
from contextlib import suppress

from drainlog.sandbox.kubelet import Kubelet


async def test_it_stops_even_if_a_request_swallows_the_cancellation(monkeypatch):
    async def follow(_):
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    monkeypatch.setattr(Kubelet, "_follow_pods", follow)
    kubelet = Kubelet(None)
    kubelet.start()
    await asyncio.sleep(0)
    stopped, _ = await asyncio.wait([asyncio.create_task(kubelet.stop())], timeout=5)
    assert [task.result() for task in stopped] == [None]
