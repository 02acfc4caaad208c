"""The published action sequences for the default maze, and their expected tables."""

import json

import numpy as np

from tests.support.service import ROOT

PUBLISHED = json.loads((ROOT / "tests/data/maze-1221.json").read_text())


def build_maze_spec(action_sequences=PUBLISHED["trajectories"], reg_r=-1, **hyperparameters):
    return {
        "environment": {"id": "Maze-v0", "reg_r": reg_r},
        "algorithm": "mc_prediction",
        "trajectories": action_sequences,
        "hyperparameters": hyperparameters,
    }


def assert_published(grids, visit):
    """Assert that `grids` equal the published tables for `visit` ("every" or "first")."""
    expected = PUBLISHED[f"{visit}_visit"]
    assert grids["returns"] == expected["returns"]
    assert grids["counts"] == expected["counts"]
    np.testing.assert_allclose(
        np.array(grids["values"], float), np.array(expected["values"], float), atol=1e-9, rtol=0
    )
