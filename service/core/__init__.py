"""Data types, errors, limits and validation shared by all packages."""
