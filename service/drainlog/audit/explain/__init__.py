"""Why a node, pod or workload was disrupted, or is not being.

History is read from the tables, which are quick and outlive pruning. The log is folded only for what they lack.
"""

from drainlog.audit.explain.answer import Explanation
from drainlog.audit.explain.moment import Moment
from drainlog.audit.explain.nodes import explain_node
from drainlog.audit.explain.pods import explain_pod, explain_workload
from drainlog.errors import BadInput
from drainlog.model.units import Instant
from drainlog.store.database import Connection

_SHORT = {
    "no": "node",
    "po": "pod",
    "deploy": "deployment",
    "sts": "statefulset",
    "ds": "daemonset",
    "rs": "replicaset",
}
_KINDS = (*_SHORT.values(), "job")
MAX_SUBJECT_CHARS = 600


def parse_subject(text: str) -> tuple[str, str]:
    """Splits a subject, in any of kubectl's spellings, into its kind and its name with any namespace."""
    parts = text.split("/")
    if len(text) > MAX_SUBJECT_CHARS or len(parts) > 3 or not all(parts) or not text.isprintable():
        raise BadInput(
            f"cannot explain {text[:80]!r}. Write node/NAME, pod/NAMESPACE/NAME or deployment/NAMESPACE/NAME."
        )
    if len(parts) == 1:
        return "node", text
    kind = parts[0].lower().partition(".")[0]
    kind = _SHORT.get(kind) or (kind[:-1] if kind[:-1] in _KINDS and kind.endswith("s") else kind)
    if kind == "node":
        if len(parts) > 2:
            raise BadInput(f"a node has no namespace. Write node/{parts[2]}.")
        return kind, parts[1]
    if len(parts) == 2 and kind not in _KINDS:
        raise BadInput(f"{parts[0]!r} is not a kind. For a pod in that namespace, write pod/{text}.")
    return kind, "/".join(parts[1:] if len(parts) == 3 else ["default", parts[1]])


async def explain(conn: Connection, cluster: str, subject: str, now: Instant, at: Instant | None = None) -> Explanation:
    kind, name = parse_subject(subject)
    async with conn.transaction(isolation="repeatable_read"):
        moment = await Moment.open(conn, cluster, now, at)
        if kind == "node":
            answer = await explain_node(moment, name)
        else:
            answer = await (explain_pod(moment, name) if kind == "pod" else explain_workload(moment, f"{kind}/{name}"))
    if moment.note:
        answer.add("As of", moment.note)
    return answer
