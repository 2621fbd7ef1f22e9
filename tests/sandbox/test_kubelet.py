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


async def test_it_keeps_to_the_first_grace_period(monkeypatch):
    stopped = asyncio.Event()

    async def send(_, method, *request):
        stopped.set()

    def terminating(grace):
        metadata = {"uid": "p", "namespace": "default", "name": "p", "deletionGracePeriodSeconds": grace}
        return {"metadata": metadata, "spec": {"nodeName": "a"}, "status": {"phase": "Running"}}

    monkeypatch.setattr(Kubelet, "_send", send)
    kubelet = Kubelet(None)
    kubelet.serve("a")
    kubelet._observe(terminating(2))
    kubelet._observe(terminating(1))
    await asyncio.sleep(1.3)
    assert not stopped.is_set()
    await asyncio.wait_for(stopped.wait(), 10)
    await kubelet.stop()
