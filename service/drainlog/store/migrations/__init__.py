"""Alembic migrations. They only add, and a released one is never edited."""
