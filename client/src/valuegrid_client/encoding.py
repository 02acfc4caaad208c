"""JSON request bodies that contain numpy values, datasets and jobs."""

import json
from typing import Any

import numpy as np

from valuegrid_client.records import Dataset


class Identified:
    """A resource that a request body names by its `id`."""

    id: str


def encode_json(body: object) -> bytes:
    """Serialize `body`. NaN in a numpy array becomes null."""
    return json.dumps(body, default=_convert_value, allow_nan=False, separators=(",", ":")).encode()


def _convert_value(value: object) -> Any:
    if isinstance(value, Dataset):
        return {"dataset": value.id}
    if isinstance(value, Identified):
        return value.id
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.where(np.isnan(value), np.array(None), value).tolist()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"Cannot send a {type(value).__name__} as JSON.")


def expand_datasets(spec: Any) -> Any:
    """Return `spec` with a dataset as `environment`, or several as `trajectories`, spelled out."""
    if not isinstance(spec, dict):
        return spec
    environment, logs = spec.get("environment"), spec.get("trajectories")
    if isinstance(environment, Dataset):
        spec = spec | {"environment": {"id": "MDP", "transitions": environment}}
    if isinstance(logs, list | tuple) and logs and all(isinstance(log, Dataset) for log in logs):
        spec = spec | {"trajectories": {"datasets": [log.id for log in logs]}}
    return spec
