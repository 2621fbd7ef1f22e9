"""`drainlog explain`."""

from typing import Annotated

from typer import Argument, Option

from drainlog.cli import options
from drainlog.cli.options import ClusterName, DatabaseUrl, DataDir, Format, Output, log_reader
from drainlog.cli.output import emit_json, print_details, say
from drainlog.cli.signals import run_with


def explain(
    subject: Annotated[str, Argument(help="node/NAME, pod/NAMESPACE/NAME, deployment/NAMESPACE/NAME, statefulset/...")],
    at: Annotated[
        str | None, Option(envvar="DRAINLOG_AT", metavar="TIME", help="RFC 3339, or how long ago: 2h, 3d.")
    ] = None,
    output: Output = Format.TABLE,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
    cluster: ClusterName = "default",
) -> None:
    """Why a node, pod or workload was disrupted, or is not being; long after it has gone, too.

    Example: `drainlog explain deployment/default/api --at 3d`
    """
    from drainlog.audit import explain as audit

    audit.parse_subject(subject)
    instant = options.parse_time("--at", at)
    reader = log_reader(database_url, data_dir)
    answer = run_with(reader, lambda conn: audit.explain(conn, cluster, subject, options.now(), instant))
    if output is Format.JSON:
        emit_json(answer)
    else:
        say(answer.summary, "bold")
        print_details([(detail.label, detail.text) for detail in answer.details])
