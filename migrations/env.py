"""Alembic's entry point. `upgrade_schema` passes it a connection with an open transaction."""

from alembic import context

from service.storage.migrate import VERSION_TABLE_NAME
from service.storage.schema import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE_NAME,
)
context.run_migrations()
