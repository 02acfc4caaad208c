"""Parsers for every file and table that users submit."""
