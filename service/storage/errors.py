"""Exceptions raised by storage operations."""


class DatabaseUnavailableError(Exception):
    """The database is temporarily unreachable. The operation can be retried."""


class DatabaseReadOnlyError(DatabaseUnavailableError):
    """The database rejects writes, as during maintenance or a failover."""


class DiskFullError(Exception):
    """The database's disk has too little free space for the write."""


class NotFoundError(Exception):
    """The requested resource does not exist."""


class ConflictError(Exception):
    """The operation conflicts with the current state of the resource."""


class ConfigurationError(Exception):
    """The deployment is misconfigured, and the operator must correct it."""


class UnsupportedVersionError(ConfigurationError):
    """The database contains a schema or format `version` from a later release."""

    def __init__(self, format_name: str, version: int | str) -> None:
        super().__init__(
            f"{format_name} version {version} is newer than this release supports. "
            "Upgrade valuegrid."
        )
