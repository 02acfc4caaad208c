"""A client for valuegrid, a REST service for tabular reinforcement learning."""

from valuegrid_client.client import Client
from valuegrid_client.errors import (
    ApiError,
    AuthenticationError,
    ConflictError,
    InvalidRequestError,
    JobFailedError,
    NotFoundError,
    PreconditionFailedError,
    TransportError,
    ValuegridError,
    WaitTimeoutError,
)
from valuegrid_client.jobs import Job, Sweep
from valuegrid_client.records import Alias, Dataset, Diff, LookupResult, StateDiff

__all__ = [
    "Alias",
    "ApiError",
    "AuthenticationError",
    "Client",
    "ConflictError",
    "Dataset",
    "Diff",
    "InvalidRequestError",
    "Job",
    "JobFailedError",
    "LookupResult",
    "NotFoundError",
    "PreconditionFailedError",
    "StateDiff",
    "Sweep",
    "TransportError",
    "ValuegridError",
    "WaitTimeoutError",
]
