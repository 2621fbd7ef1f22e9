"""Runs the migrations, on the connection that `drainlog migrate` supplies inside its lock and transaction."""

from alembic import context, util

if not (connection := context.config.attributes.get("connection")):
    raise util.CommandError("alembic has no database here. Apply migrations with `drainlog migrate`.")
context.configure(connection=connection, version_table="schema_version", version_table_schema="drainlog")
context.run_migrations()
