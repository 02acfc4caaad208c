"""The database schema, queries and storage formats."""
