"""`drainlog serve`."""

import asyncio
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from drainlog.cli.console import Listen
from drainlog.cli.options import (
    KeepNamespaces,
    Kube,
    Log,
    ModeOption,
    PolicyFiles,
    parse_length,
    parse_namespaces,
    setting,
)
from drainlog.errors import BadInput, DrainlogError
from drainlog.model import names
from drainlog.model.policy import Mode

if TYPE_CHECKING:
    from drainlog.kube.client import Api
    from drainlog.runtime.leader import Shared
    from drainlog.web.relay import Relay


async def serve(
    kube: Kube,
    log: Log,
    policy: PolicyFiles = None,
    mode: ModeOption = Mode.OBSERVE,
    listen: Listen = "127.0.0.1:8080",
    retention: Annotated[str, setting("--retention", "Prune older events. History tables stay.", "DURATION")] = "Never",
    console_url: Annotated[
        str | None,
        setting(
            "--console-url", "Where links in notifications lead. By default, the port of --listen on localhost.", "URL"
        ),
    ] = None,
    stuck_after: Annotated[
        str, setting("--stuck-after", "When what is due and makes no progress is stuck.", "DURATION")
    ] = "15m",
    keep_namespace: KeepNamespaces = None,
    steering_webhook: Annotated[
        str | None,
        setting("--steering-webhook", "Steer successors through this MutatingWebhookConfiguration.", "NAME"),
    ] = None,
    steering_listen: Annotated[
        str, setting("--steering-listen", "Where the API server and other replicas reach the webhook.", "HOST:PORT")
    ] = "127.0.0.1:8443",
) -> None:
    """Record the cluster and, if the mode allows it, drain its nodes.

    It sends notifications to `DRAINLOG_ALERTMANAGER_URL` and `DRAINLOG_SLACK_URL`, if they are set.

    Example: `drainlog serve --mode manage --policy policy.yaml`
    """
    from drainlog.cli.logs import configure_logs
    from drainlog.notify.settings import read_settings
    from drainlog.runtime.service import run_service
    from drainlog.store.log import check_cluster_name
    from drainlog.web.relay import Relay
    from drainlog.web.server import parse_address

    configure_logs()
    check_cluster_name(log.cluster)
    kept_for = parse_length("--retention", retention)
    if kept_for == 0:
        raise BadInput("--retention 0 would keep nothing to replay. To keep everything, write Never.")
    if not (patience := parse_length("--stuck-after", stuck_after)):
        raise BadInput("--stuck-after needs a length of time, such as 15m.")
    notifications = read_settings(console_url or f"http://localhost:{parse_address(listen)[1] or 8080}", patience)
    keeping, console = parse_namespaces(keep_namespace), Relay(log.cluster)
    webhook = (steering_webhook, *_steering_address(steering_listen, mode)) if steering_webhook else None
    async with service(kube, policy or (), mode, listen, console) as shared, AsyncExitStack() as stack:
        if webhook:
            from drainlog.web.steering.server import steering

            await stack.enter_async_context(steering(shared.api, shared.health, *webhook))
            shared = replace(shared, steering=True)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, shared.stop.set)
        keeping.add(shared.api.own_namespace or names.DRAINLOG)
        shared = replace(
            shared, retention=kept_for, notifications=notifications, keep_namespaces=tuple(sorted(keeping))
        )
        async with log.database(create=True) as url:
            console.database_url = url
            await run_service(shared, url, log.cluster)


def _steering_address(listen: str, mode: Mode) -> tuple[str, int]:
    from drainlog.web.server import parse_address

    if mode is not Mode.MANAGE:
        raise BadInput("--steering-webhook needs --mode manage, since no other mode plans where pods go.")
    host, port = parse_address(listen, "--steering-listen")
    if host in ("", "0.0.0.0", "::"):
        raise BadInput(f"--steering-listen {listen} does not tell other replicas where this one is. Name one address.")
    return host, port


@asynccontextmanager
async def service(
    kube: Kube, policies: Sequence[Path], mode: Mode, listen: str, console: "Relay | None" = None
) -> AsyncIterator["Shared"]:
    """Sets up all that a replica needs but the database, and listens inside the block."""
    import structlog

    from drainlog.runtime.clock import Clock
    from drainlog.runtime.health import Health
    from drainlog.runtime.leader import Shared
    from drainlog.runtime.metrics import Metrics
    from drainlog.runtime.policy_files import PolicyFiles
    from drainlog.web.guard import LOCKED, configured_token, guarded, is_loopback
    from drainlog.web.server import listening, parse_address, probes

    host, port = parse_address(listen)
    files, health = PolicyFiles(policies), Health(Clock())
    metrics, app = Metrics(health, files), guarded(host, token := configured_token())
    app.add_routes(probes(health, metrics))
    if console:
        console.attach(app)
    async with kube.connect(read_only=mode is Mode.OBSERVE) as api, listening(app, host, port) as url:
        await api.cluster_uid()  # before a database is started, or even fetched, for nothing
        structlog.get_logger().info("listening", url=url)
        if not token and not is_loopback(host):
            structlog.get_logger().warning("only the probes and metrics are served", cause=LOCKED)
        lacks = () if mode is Mode.OBSERVE else await _check_surges(api)
        yield Shared(api, mode, files, health, metrics, asyncio.Event(), surge_lacks=lacks)


async def _check_surges(api: "Api") -> tuple[str, ...]:
    """Warns of the rights that a surge lacks, and returns them."""
    import structlog

    from drainlog.kube.surge import lacking_rights

    try:
        lacks = await lacking_rights(api)
    except DrainlogError as error:
        structlog.get_logger().warning("cannot tell whether pods may be surged", cause=str(error))
        return ()
    if lacks:
        remedy = "Set the chart's rbac.surge=true, or give such pods a pod rule with action: Evict."
        event = "pods cannot be surged, so a Deployment's last Ready pod holds its drain"
        structlog.get_logger().warning(event, needs=", ".join(lacks), remedy=remedy)
    return lacks
