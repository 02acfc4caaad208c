"""A job request as submitted, with the fields that can be validated independently."""

import secrets
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from service.core.arrays import Json
from service.core.errors import InputError
from service.core.validation import CoerceInteger, Seed, StrictModel

RecordMode = Literal["auto", "all", "none"]
MAX_SNAPSHOTS = 1000


def _reject_nul(name: str) -> str:
    if "\0" in name:
        raise InputError("The name must not contain a NUL character.")
    return name


Name = Annotated[str, Field(max_length=200), AfterValidator(_reject_nul)]


class JobRequest(StrictModel):
    """A job's spec as submitted."""

    # `parse_spec` validates the fields of type Json, because they depend on other fields.
    environment: Json = None
    algorithm: str
    hyperparameters: Json = None
    trajectories: Json = None
    policy: Json = None
    behavior_policy: Json = None
    start_from: str | None = Field(None, description="The job whose tables initialize this job.")
    record: RecordMode = Field("auto", description="Which episodes have their steps stored.")
    snapshots: Annotated[int, Field(ge=0, le=MAX_SNAPSHOTS), CoerceInteger] = Field(
        0, description="The number of evenly spaced points at which the tables are saved."
    )
    seed: Seed | None = Field(
        None, description="The seed of all randomness in the job. Generated if omitted."
    )
    name: Name | None = None


def generate_seed() -> int:
    """Return a random 32-bit seed."""
    return secrets.randbits(32)
