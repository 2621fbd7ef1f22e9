"""`drainlog matrix`."""

from drainlog.cli.options import Format, Output, PolicyFiles
from drainlog.cli.output import emit_json, notice, print_table, say, say_lines
from drainlog.cli.present import given_policies
from drainlog.model.policy import Mode

_LEGEND = """\
stops: no drain starts.
holds: the drain starts, and the pod stays until just before the deadline, or for ever if there is none.
TGP: terminationGracePeriod.
Surge is the default. A sole pod for which no second can run is evicted once its successor has room."""


def matrix(policy: PolicyFiles = None, output: Output = Format.TABLE) -> None:
    """What overrides what: in general, or as it works out for each policy in the files.

    Example: `drainlog matrix --policy policy.yaml`
    """
    from drainlog.audit import rule_matrix
    from drainlog.audit.matrix import HEADINGS, general_matrix, policy_matrix
    from drainlog.state.policies import Policies

    facts = given_policies(policy)
    pools = {fact.name for fact in facts if fact.template is not None}
    for fact in facts:
        if fact.template is None and fact.node_pool and fact.node_pool not in pools:
            notice(f"{fact.name} inherits from NodePool {fact.node_pool}. Give that too, or defaults are shown.")
    resolved = Policies(facts, Mode.MANAGE).by_uid
    matrices = [policy_matrix(resolved[fact.uid]) for fact in facts] or [general_matrix()]
    if output is Format.JSON:
        emit_json(matrices)
        return
    for table in matrices:
        if table.policy:
            say(f"{table.policy}, in mode {table.mode}", "bold")
        print_table([heading.upper() for heading in HEADINGS], (row.cells() for row in table.rows))
        for cause in dict.fromkeys(row.off for row in table.rows if row.off):
            say(f"Off: {', '.join(row.reason for row in table.rows if row.off == cause)} ({cause}).", "yellow")
        say()
        if table.pod_rules:
            print_table([heading.upper() for heading in rule_matrix.HEADINGS], (row.cells() for row in table.pod_rules))
            say()
    say_lines(_LEGEND, "dim")
