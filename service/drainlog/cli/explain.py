"""`drainlog explain`."""

from typing import Annotated

from typer import Argument, Option

from drainlog.cli import options
from drainlog.cli.options import Format, Log, Output
from drainlog.cli.output import emit_json, print_details, say
from drainlog.cli.signals import run_with


def explain(
    log: Log,
    subject: Annotated[str, Argument(help="A name or a part of one, node/NAME or KIND/NAMESPACE/NAME.")],
    at: Annotated[str | None, Option(envvar="DRAINLOG_AT", metavar="TIME", help=options.TIME_HELP)] = None,
    output: Output = Format.TABLE,
) -> None:
    """Why a node, pod or workload was disrupted, or is not being; long after it has gone, too.

    Example: `drainlog explain deployment/default/api --at 3d`
    """
    from drainlog.audit import explain as audit
    from drainlog.audit.explain.subjects import parse_subject

    parse_subject(subject)
    instant = options.parse_time("--at", at)
    reader = log.reader()
    answer = run_with(reader, lambda conn: audit.explain(conn, log.cluster, subject, options.now(), instant))
    if output is Format.JSON:
        emit_json(answer)
    else:
        say(answer.summary, "bold")
        print_details([(detail.label, detail.text) for detail in answer.details])
