"""Prices from OpenCost's metrics. It prices only the nodes that are running."""

from collections.abc import Iterable
from contextlib import suppress

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from drainlog.errors import BadInput, Unreachable
from drainlog.kube.outbound import tls_context
from drainlog.kube.proxies import proxy_for, through
from drainlog.model.units import parse_price
from drainlog.prices.machine import Machine, Prices

METRIC = "node_total_hourly_cost"
TIMEOUT_SECONDS = 60


async def fetch_metrics(address: str) -> tuple[str, str]:
    """Returns the lines about nodes' prices, and a name for the address that holds no password."""
    try:
        url = URL(address)
        url = url.with_path("/metrics", keep_query=True) if url.path == "/" else url
        source = str(url.origin().with_path(url.path))
        proxy = proxy_for(source)
    except ValueError:
        raise BadInput("--opencost is not an address. Write it like http://localhost:9003/metrics.") from None
    connector, timeout = aiohttp.TCPConnector(ssl=tls_context()), aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(connector=connector, proxy=proxy, timeout=timeout) as http,
            http.get(url, allow_redirects=False) as response,
        ):
            if response.status != 200:
                failure = Unreachable if response.status >= 500 else BadInput
                raise failure(f"{source} answered {response.status}. OpenCost serves /metrics on port 9003.")
            lines = [line async for line in response.content if line.startswith(METRIC.encode())]
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
        cause = (error.strerror if isinstance(error, OSError) else None) or type(error).__name__
        raise Unreachable(f"no metrics from {source}{through(proxy)}: {cause}.") from None
    return b"".join(lines).decode(errors="replace"), source


def opencost_prices(text: str, source: str, machines: Iterable[Machine]) -> Prices:
    lines = [line for line in text.splitlines() if line.startswith(METRIC + "{")]
    if not lines:
        raise BadInput(f"{source}: it has no metric {METRIC}. Give what OpenCost serves at /metrics on port 9003.")
    try:
        samples = [sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples]
    except (ValueError, IndexError):
        raise BadInput(f"{source}: a line of {METRIC} is not in Prometheus's text format. Save it again.") from None
    by_node: dict[str, int] = {}
    for sample in samples:
        # A Prometheus that scrapes OpenCost without `honor_labels` renames the label.
        if node := sample.labels.get("exported_node") or sample.labels.get("node"):
            with suppress(ValueError):  # NaN, infinite or negative
                by_node[node] = max(by_node.get(node, 0), parse_price(f"{sample.value:.9f}"))
    return {machine: price for machine in machines if (price := by_node.get(machine.node))}
