import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from drainlog.errors import BadInput, Unreachable
from drainlog.prices.opencost import fetch_metrics, opencost_prices
from tests.live import harness
from tests.prices.cluster import dump, machine, offerings, prices

COSTS = {"a": "0.10699999999999998", "b": "0.09", "c": "NaN", "d": "0", "e": "4.1e-02", "gone": "9"}
METRICS = '# TYPE node_total_hourly_cost gauge\nnode_cpu_hourly_cost{node="a"} 7\n' + "".join(
    f'node_total_hourly_cost{{arch="amd64",instance="{node}",instance_type="",node="{node}",region="r"}} {cost}\n'
    for node, cost in COSTS.items()
)


@pytest.fixture
async def opencost():
    async def metrics(request):
        return web.Response(text=METRICS)

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    async with TestServer(app, host="127.0.0.1") as server:
        yield server


def test_a_shape_gets_the_highest_price_of_its_nodes(tmp_path):
    nodes = machine("a"), machine("b"), machine("c", "n"), machine("d", "o"), machine("e", "p"), machine("f", "q")
    (saved := tmp_path / "metrics").write_bytes(METRICS.replace("\n", "\r\n").encode("utf-16"))
    result = offerings("-f", dump(tmp_path, *nodes), "--opencost", saved)
    assert prices(result) == [0.107, None, None, 0.041, None]
    assert result.stderr.count("has no price") == 3


async def test_the_command_reads_an_address_and_hides_its_password(opencost, tmp_path):
    path = dump(tmp_path, machine("a"), machine("c", "n"))
    result = await harness.run("offerings", "-f", path, "--opencost", f"http://me:hunter2@127.0.0.1:{opencost.port}")
    assert "price: 0.107\n" in result.out
    assert f"no price in http://127.0.0.1:{opencost.port}/metrics," in result.err


async def test_a_wrong_address_is_named(opencost):
    address = f"http://127.0.0.1:{opencost.port}"
    with pytest.raises(BadInput, match=f"{address}/model answered 404"):
        await fetch_metrics(f"{address}/model?token=secret")
    with pytest.raises(BadInput, match="not an address"):
        await fetch_metrics("http://")
    await opencost.close()
    with pytest.raises(Unreachable, match=f"no metrics from {address}/metrics"):
        await fetch_metrics(address)


@pytest.mark.parametrize(("text", "complaint"), [("<html>", "has no metric"), (METRICS[:-30], "text format")])
def test_other_text_is_refused(text, complaint):
    with pytest.raises(BadInput, match=complaint):
        opencost_prices(text, "f", [])
