"""Names that the log knows, and the nearest ones for a name that it does not."""

from collections.abc import Iterable
from difflib import get_close_matches

from sqlalchemy import select, union

from drainlog.errors import BadInput
from drainlog.store import schema
from drainlog.store.database import Connection
from drainlog.store.log import read_head
from drainlog.store.selects import fetch

_MAX_COMPARED = 20_000  # names; difflib takes about a second for as many
_MAX_NAME_CHARS = 600


class UnknownName(BadInput):
    def __init__(self, what: str, name: str, known: Iterable[str]) -> None:
        name, names = name[:_MAX_NAME_CHARS], sorted(set(known))
        containing = [other for other in names if name in other][:3]
        self.nearest = containing or get_close_matches(name, names[:_MAX_COMPARED])
        advice = f" Did you mean {' or '.join(self.nearest)}?" if self.nearest else ""
        super().__init__(f"no {what} named {name!r} is on record.{advice}")


async def require_node(conn: Connection, cluster: str, name: str) -> None:
    await read_head(conn, cluster)
    tables = (schema.node_activity.c, schema.drains.c)
    if not await fetch(conn, union(*(select(c.node).where(c.cluster == cluster, c.node == name) for c in tables))):
        known = await fetch(conn, union(*(select(c.node).where(c.cluster == cluster) for c in tables)))
        raise UnknownName("node", name, (row[0] for row in known))
