"""The environment registry. Add a new environment's config class to `BUILT_IN`."""

import re
from functools import cache

from service.core.arrays import Json
from service.core.errors import InputError, format_value, suggest_choice
from service.datasets.context import ParseContext
from service.envs.base import EnvironmentConfig
from service.envs.blackjack import BlackjackConfig
from service.envs.classic_control import (
    AcrobotConfig,
    CartPoleConfig,
    MountainCarConfig,
    PendulumConfig,
)
from service.envs.custom_mdp import MdpConfig
from service.envs.external import load_external_environment
from service.envs.frozen_lake import FrozenLake8x8Config, FrozenLakeConfig
from service.envs.gridworld import GridworldConfig
from service.envs.maze import MazeConfig
from service.envs.toy_text import CliffWalkingConfig, SlipperyCliffWalkingConfig, TaxiConfig

BUILT_IN: tuple[type[EnvironmentConfig], ...] = (
    MazeConfig,
    GridworldConfig,
    FrozenLakeConfig,
    FrozenLake8x8Config,
    CliffWalkingConfig,
    SlipperyCliffWalkingConfig,
    TaxiConfig,
    BlackjackConfig,
    CartPoleConfig,
    MountainCarConfig,
    AcrobotConfig,
    PendulumConfig,
    MdpConfig,
)

Catalog = dict[str, type[EnvironmentConfig]]
"""Config classes by environment id."""


@cache
def get_catalog(external_ids: tuple[str, ...] = ()) -> Catalog:
    """Return the built-in environments and those in `external_ids`. Built-in ids take priority."""
    catalog: Catalog = {}
    for config_class in (*BUILT_IN, *map(load_external_environment, external_ids)):
        catalog.setdefault(config_class.model_fields["id"].default, config_class)
    return catalog


def parse_environment(
    raw_environment: Json, catalog: Catalog, context: ParseContext
) -> EnvironmentConfig:
    """Validate an environment and resolve its default options.

    Args:
        raw_environment: An id, or an object with "id" and options.
        catalog: The available environments.
        context: Provides limits, datasets and the seed for random maps.

    Raises:
        InputError: If the id is not in `catalog` or an option is invalid.
    """
    options = raw_environment if isinstance(raw_environment, dict) else {"id": raw_environment}
    id_path = ("id",) if isinstance(raw_environment, dict) else ()
    environment_id = options.get("id")
    formatted_id = format_value(environment_id)
    if not isinstance(environment_id, str):
        raise InputError(
            'Expected an id such as "Maze-v0", or an object with an id and options; '
            f"got {formatted_id}.",
            *id_path,
        )
    if environment_id in catalog:
        return catalog[environment_id].parse(options, context)
    for current_id in catalog:
        if _normalize_id(current_id) == _normalize_id(environment_id):
            raise InputError(
                f"{formatted_id} is not a current id. Use {format_value(current_id)}.", *id_path
            )
    suggestion = suggest_choice(environment_id, catalog)
    raise InputError(f"Unknown environment {formatted_id}. {suggestion}", *id_path)


def _normalize_id(environment_id: str) -> str:
    """Lowercase `environment_id` and strip its version suffix."""
    return re.sub(r"-v\d+$", "", environment_id.lower())
