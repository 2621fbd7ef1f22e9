"""`drainlog explain`."""

from typing import Annotated

from typer import Argument, Option

from drainlog.cli import options
from drainlog.cli.options import ClusterName, DatabaseUrl, DataDir, Format, Output, log_reader
from drainlog.cli.output import emit_json, print_details, say
from drainlog.cli.signals import run_with


def explain(
    subject: Annotated[str, Argument(help="A name or a part of one, node/NAME or KIND/NAMESPACE/NAME.")],
    at: Annotated[str | None, Option(envvar="DRAINLOG_AT", metavar="TIME", help=options.TIME_HELP)] = None,
    output: Output = Format.TABLE,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
    cluster: ClusterName = "default",
) -> None:
    """Why a node, pod or workload was disrupted, or is not being; long after it has gone, too.

    Example: `drainlog explain deployment/default/api --at 3d`
    """
    from drainlog.audit import explain as audit
    from drainlog.audit.explain.subjects import parse_subject

    parse_subject(subject)
    instant = options.parse_time("--at", at)
    reader = log_reader(database_url, data_dir)
    answer = run_with(reader, lambda conn: audit.explain(conn, cluster, subject, options.now(), instant))
    if output is Format.JSON:
        emit_json(answer)
    else:
        say(answer.summary, "bold")
        print_details([(detail.label, detail.text) for detail in answer.details])
