"""Alembic's entry point. The caller supplies a connection, inside its lock and transaction."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table="schema_version",
    version_table_schema="drainlog",
)
context.run_migrations()
