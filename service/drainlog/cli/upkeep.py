"""Commands that look after the database."""

from drainlog.cli.options import ClusterName, DatabaseUrl, DataDir, database
from drainlog.cli.output import say
from drainlog.cli.signals import run_tidily


def migrate(database_url: DatabaseUrl = None, data_dir: DataDir = None, cluster: ClusterName = "default") -> None:
    """Bring the schema, which all clusters in a database share, up to date. `serve` does so too when it starts.

    Example: `drainlog migrate --database-url postgresql://drainlog@db/drainlog`
    """
    from drainlog.store.migrate import migrate as upgrade

    async def run() -> tuple[str | None, str]:
        async with database(database_url, data_dir, create=True) as url:
            return await upgrade(url)

    before, after = run_tidily(run())
    say(f"The schema is up to date (revision {after})." if before == after else f"Migrated to revision {after}.")
