"""The compiled dynamics, compared bit for bit with Gymnasium."""

import ctypes
from dataclasses import replace
from math import pi

import numpy as np
import pytest

from service.algorithms.dynamics.state import SIMULATOR_DTYPE
from service.algorithms.learning.sampler import TERMINATED, open_sampler
from service.core.arrays import NO_INDEX
from service.core.problem import Problem
from service.envs import binned
from service.runner.training import get_process_buffers
from tests.support.in_process import resolve_spec
from tests.unit.test_checkpoints import MemoryStore, run_to_completion

STATE_BOUNDS = {
    "CartPole-v1": ([-2.5, -3, -0.22, -3.5], [2.5, 3, 0.22, 3.5]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "Acrobot-v1": ([-pi, -pi, -4 * pi, -9 * pi], [pi, pi, 4 * pi, 9 * pi]),
    "Pendulum-v1": ([-30, -8], [30, 8]),
}
ENVIRONMENTS = [
    *({"id": name} for name in STATE_BOUNDS),
    {"id": "CartPole-v1", "sutton_barto_reward": True, "discretize": {"bins": [7, 1, 500, 30]}},
    {"id": "MountainCar-v0", "goal_velocity": 0.03, "discretize": {"low": [-0.5, 0]}},
    {"id": "MountainCar-v0", "goal_velocity": -0.07},
    {"id": "Acrobot-v1", "discretize": {"bins": [999, 999, 1, 2], "low": [-1, -9, -1, -1]}},
    {"id": "Pendulum-v1", "g": 1.62, "discretize": {"actions": 100, "bins": [5000, 4]}},
    {"id": "Pendulum-v1", "g": 1000, "discretize": {"actions": 2}},
]


def build_problem(environment):
    return resolve_spec({"environment": environment, "algorithm": "sarsa"}).source.build()


class SimulatorPair:
    """The compiled dynamics of `environment` and Gymnasium's, with the same seed."""

    def __init__(self, environment, seed):
        problem = build_problem(environment)
        self.action_count = problem.space.n_actions
        in_python = Problem(problem.space, replace(problem.dynamics, compiled=None))
        with open_sampler(problem, seed) as (self.sampler, adapter):
            assert adapter is None
        with open_sampler(in_python, seed) as (_, self.adapter):
            self.env = self.adapter.env.unwrapped
        self.callback = ctypes.cast(self.sampler.callback_address, type(self.adapter.callback))
        dimension_count = len(problem.space.shape)
        self.variables = self.sampler.rng_state.view(SIMULATOR_DTYPE)["variables"][0]
        self.variables = self.variables[:dimension_count]
        self.assert_same_outcome(NO_INDEX)

    def set_state(self, variables):
        self.assert_same_outcome(NO_INDEX)
        self.variables[:], self.env.state = variables, np.array(variables)

    def assert_same_outcome(self, action):
        """Apply `action` to both, and return whether the episode terminated."""
        self.callback(self.sampler.rng_state.ctypes.data, self.sampler.outcomes.ctypes.data, action)
        self.adapter.callback(0, 0, action)
        self.adapter.raise_if_failed()
        assert self.variables.tolist() == [*map(float, self.env.state)]
        assert self.sampler.outcomes.tolist() == self.adapter.outcomes.tolist()
        return self.sampler.outcomes[0]["episode_status"] == TERMINATED


@pytest.mark.parametrize("environment", ENVIRONMENTS, ids=str)
@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_step_from_random_states_matches_gymnasium(environment, count):
    pair, rng = SimulatorPair(environment, seed=0), np.random.default_rng(1)
    termination_count = 0
    for _ in range(count):
        pair.set_state(rng.uniform(*STATE_BOUNDS[environment["id"]]))
        termination_count += pair.assert_same_outcome(rng.integers(pair.action_count))
    assert (termination_count > 0) == (environment["id"] != "Pendulum-v1")


@pytest.mark.parametrize("name", STATE_BOUNDS)
def test_seeded_trajectories_match_gymnasium(name):
    pair = SimulatorPair({"id": name}, seed=2**70 + 3)
    for action in np.random.default_rng(2).integers(pair.action_count, size=1000):
        if pair.assert_same_outcome(action):
            pair.assert_same_outcome(NO_INDEX)


def test_angles_at_bin_edges_match_the_float32_observation():
    pair = SimulatorPair({"id": "Pendulum-v1", "g": 0, "discretize": {"bins": 12, "actions": 3}}, 0)
    for edge in np.linspace(-3 * pi, 3 * pi, 37):
        for offset in (-2e-6, -1e-8, -1e-12, 0, 1e-12, 1e-8, 2e-6):
            pair.set_state([edge + offset, 0.0])
            pair.assert_same_outcome(1)


def test_parsing_does_not_compute_bin_labels():
    binned._round_bin_centers.cache_clear()
    environment = {"id": "MountainCar-v0", "discretize": {"bins": [10_000, 2]}}
    config = resolve_spec({"environment": environment, "algorithm": "sarsa"}).source
    assert binned._round_bin_centers.cache_info().misses == 0
    built_axes = config.build().space.axes
    assert built_axes[1].labels == [-0.035, 0.035]
    assert built_axes == config.space.axes
    assert built_axes != build_problem({"id": "MountainCar-v0"}).space.axes


def test_resumed_run_equals_an_uninterrupted_run(monkeypatch):
    monkeypatch.setattr(get_process_buffers(), "max_chunk_size", 1500)
    spec = {"environment": "Pendulum-v1", "algorithm": "q_learning", "seed": 3}
    spec |= {"hyperparameters": {"steps": 6000}}
    interrupted = MemoryStore(is_interrupting=True)
    assert run_to_completion(spec, interrupted) == run_to_completion(spec, MemoryStore(False))
    assert interrupted.save_count > 3
