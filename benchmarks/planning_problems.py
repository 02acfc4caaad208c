"""Five families of planning problems, each at a `scale` relative to its full number of outcomes."""

import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from scipy import stats

from service.core.mdp import Mdp, Outcomes
from tests.support.service import ROOT

ICU_SEPSIS_FILE = "lib/python*/site-packages/icu_sepsis/envs/assets/dynamics.npz"
ICU_SEPSIS_FIRST_TERMINAL_STATE = 713


def build_garnet(scale=1.0, seed=0):
    """50,000 states with 5 actions, 5 random successors each and uniform rewards."""
    rng, n_states = np.random.default_rng(seed), round(50_000 * scale)
    state, action, _ = np.indices((n_states, 5, 5))
    probability = rng.dirichlet(np.ones(5), (n_states, 5))
    next_state = rng.integers(n_states, size=state.shape)
    return _build_outcomes(state, action, probability, next_state, rng.random((n_states, 5, 1)))


def build_inventory(scale=1.0, seed=0):
    """Stock 0 to 200, any order that fits, Poisson(20) demand, lost sales, a fixed order cost."""
    capacity, max_demand = round(200 * scale**0.415), 69
    fixed_cost = np.random.default_rng(seed).uniform(20, 60)
    stock, order, sales = np.indices((capacity + 1, capacity + 1, max_demand + 1))
    level, demand = stock + order, stats.poisson(20)
    max_sales = np.minimum(level, max_demand)
    probability = np.where(sales < max_sales, demand.pmf(sales), demand.sf(sales - 1))
    probability *= (level <= capacity) & (sales <= max_sales)
    reward = 5 * sales - 2 * order - fixed_cost * (order > 0) - 0.1 * (level - sales)
    return _build_outcomes(stock, order, probability, level - sales, reward)


def build_two_queues(scale=1.0, seed=0):
    """Two queues of 300, with arrivals at 0.22 each, one server at 0.56 and holding costs."""
    size = round(300 * scale**0.5)
    first, second, action, event = np.indices((size, size, 2, 3))
    next_first, next_second = (
        np.clip(length + (event == queue) - ((event == 2) & (action == queue)), 0, size - 1)
        for queue, length in enumerate((first, second))
    )
    cost = first + np.random.default_rng(seed).uniform(1.2, 3) * second
    probability = np.array([0.22, 0.22, 0.56])[event]
    return _build_outcomes(
        first * size + second, action, probability, next_first * size + next_second, -cost
    )


def build_icu_sepsis(scale=1.0, seed=0):
    """The ICU-Sepsis MDP (Choudhary et al., 2024), from the `icu-sepsis` package in .peers.

    Below `scale` 1, a random subset of the states is kept and the rows are normalized again.
    """
    dynamics = np.load(next((ROOT / ".peers").glob(ICU_SEPSIS_FILE)))
    active_count = round(ICU_SEPSIS_FIRST_TERMINAL_STATE * scale**0.5)
    active = np.random.default_rng(seed).permutation(ICU_SEPSIS_FIRST_TERMINAL_STATE)[:active_count]
    states = np.r_[np.sort(active), ICU_SEPSIS_FIRST_TERMINAL_STATE : len(dynamics["d_0"])]
    probability, reward = (
        dynamics[name][states[:active_count]][:, :, states] for name in ("tx_mat", "r_mat")
    )
    probability /= np.maximum(probability.sum(axis=2, keepdims=True), 1e-300)
    state, action, next_state = np.indices(probability.shape)
    return _build_outcomes(
        state, action, probability, next_state, reward, next_state >= active_count
    )


def generate_lake_map(scale=1.0, seed=0, ice_fraction=0.8):
    """The rows of a random 256×256 FrozenLake map."""
    return generate_random_map(round(256 * scale**0.5), ice_fraction, seed=seed)


def build_lake(scale=1.0, seed=0, ice_fraction=0.8):
    """A slippery lake on the map of `generate_lake_map`. It starts in state 0."""
    tiles = np.array([list(row) for row in generate_lake_map(scale, seed, ice_fraction)])
    size, tiles = len(tiles), tiles.ravel()
    row, column, action, slip = np.indices((size, size, 4, 3))
    direction = (action + slip - 1) % 4
    next_row = np.clip(row + np.array([0, 1, 0, -1])[direction], 0, size - 1)
    next_column = np.clip(column + np.array([-1, 0, 1, 0])[direction], 0, size - 1)
    state, next_state = row * size + column, next_row * size + next_column
    is_terminal = np.isin(tiles, ["H", "G"])
    reward = tiles[next_state] == "G"
    return _build_outcomes(
        state, action, ~is_terminal[state] / 3, next_state, reward, is_terminal[next_state]
    )


def build_model(outcomes):
    """Return the `Mdp` of `outcomes` that starts in state 0."""
    start = np.zeros(max(outcomes.state.max(), outcomes.next_state.max()) + 1)
    start[0] = 1
    return Mdp.from_outcomes(outcomes, int(outcomes.action.max()) + 1, start)


def _build_outcomes(state, action, probability, next_state, reward, terminated=False):
    """Broadcast the arguments, and keep the outcomes whose `probability` is positive."""
    columns = np.broadcast_arrays(state, action, probability, next_state, 1.0 * reward, terminated)
    is_possible = columns[2] > 0
    return Outcomes(*(column[is_possible] for column in columns))


FAMILIES = {
    "garnet": (build_garnet, 0.99),
    "inventory": (build_inventory, 0.99),
    "two queues": (build_two_queues, 0.999),
    "ICU-Sepsis": (build_icu_sepsis, 0.999),
    "lake": (build_lake, 0.99),
}
"""The function that returns each family's `Outcomes`, and its discount factor."""
