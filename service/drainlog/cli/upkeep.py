"""Commands that look after the database."""

from drainlog.cli.options import ClusterName, DatabaseUrl, DataDir, database
from drainlog.cli.output import say
from drainlog.cli.signals import run_with


def migrate(database_url: DatabaseUrl = None, data_dir: DataDir = None, cluster: ClusterName = "default") -> None:
    """Bring the schema, which all clusters in a database share, up to date. `serve` does so too when it starts.

    Example: `drainlog migrate --database-url postgresql://drainlog@db/drainlog`
    """
    from drainlog.store.migrate import migrate as upgrade

    before, after = run_with(database(database_url, data_dir, create=True), upgrade)
    say(f"The schema is up to date (revision {after})." if before == after else f"Migrated to revision {after}.")
