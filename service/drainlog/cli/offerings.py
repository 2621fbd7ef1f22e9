"""`drainlog offerings`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from drainlog.cli import options
from drainlog.cli.options import Dump, Log, PolicyFiles
from drainlog.cli.output import emit_json, notice, say_lines
from drainlog.cli.present import present_state
from drainlog.cli.signals import run_tidily
from drainlog.errors import BadInput
from drainlog.model.policy import Mode
from drainlog.model.units import to_datetime

if TYPE_CHECKING:
    from drainlog.prices.machine import Machine, Prices

_PRICES = "Prices"


class Syntax(StrEnum):
    YAML = "yaml"
    JSON = "json"


def offerings(
    log: Log,
    name: Annotated[str | None, Argument(metavar="[POLICY]", help="Needed if there are several.")] = None,
    dump: Dump = None,
    policy: PolicyFiles = None,
    csv: Annotated[
        Path | None, Option(help="A table of instanceType and price. - is stdin.", rich_help_panel=_PRICES)
    ] = None,
    opencost: Annotated[
        str | None, Option(metavar="URL|FILE", help="OpenCost's metrics, served or saved.", rich_help_panel=_PRICES)
    ] = None,
    aws: Annotated[
        bool, Option("--aws", help="Ask AWS for on-demand and spot prices.", rich_help_panel=_PRICES)
    ] = False,
    # Not from DRAINLOG_OUTPUT, which may say `table`.
    output: Annotated[Syntax, Option("--output", "-o", case_sensitive=False, help="The format.")] = Syntax.YAML,
) -> None:
    """Print a policy's offerings, from the shapes of its nodes and a source of prices. Changes nothing.

    Example: `drainlog offerings web -f dump.json --policy policy.yaml --csv prices.csv`
    """
    from drainlog.audit.node_shapes import priced, shapes_of
    from drainlog.manifests.offerings import offerings_yaml, written_offerings

    if (csv is not None) + (opencost is not None) + aws > 1:
        raise BadInput("give only one of --csv, --opencost and --aws.")
    state, _, _ = present_state(dump, policy, Mode.OBSERVE, log, nodes_only=True)
    shapes, notes = shapes_of(state, name)
    prices, source = _prices([machine for shape in shapes for machine in shape.machines], csv, opencost, aws)
    found, gaps = priced(shapes, prices, source)
    if output is Syntax.JSON:
        emit_json(written_offerings(found))
    else:
        say_lines(offerings_yaml(found).rstrip())
    for text in (*notes, *gaps):
        notice(text)
    if gaps and not source:
        notice("For prices, give --csv, --opencost or --aws.")


def _prices(machines: list["Machine"], csv: Path | None, opencost: str | None, aws: bool) -> tuple["Prices", str]:
    """Returns the prices from the source that was given, and its name."""
    from drainlog.manifests.files import read_text, source_name
    from drainlog.prices.aws import aws_prices
    from drainlog.prices.csv_file import csv_prices
    from drainlog.prices.opencost import fetch_metrics, opencost_prices

    if csv is not None:
        return csv_prices(read_text(csv, "CSV"), source_name(csv), machines), source_name(csv)
    if opencost is not None:
        if opencost.lower().startswith(("http://", "https://")):
            text, source = run_tidily(fetch_metrics(opencost))
        else:
            text, source = read_text(opencost, "Prometheus metrics"), source_name(opencost)
        return opencost_prices(text, source, machines), source
    if aws:
        return run_tidily(aws_prices(machines, to_datetime(options.now()))), "AWS's lists"
    return {}, ""
