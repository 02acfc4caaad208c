"""Runs a resolved spec and emits its outputs. No database and no HTTP."""
