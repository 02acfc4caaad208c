"""The parameters that the steps of `solve_mdp` share, and the stopping rule that follows."""

from typing import Literal, NamedTuple, TypeAlias

from service.algorithms.planning.gauss_seidel import GaussSeidelIteration
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.arrays import FloatArray, IntArray
from service.core.progress import CancellationCheck

SolverMethod: TypeAlias = Literal["value_iteration", "policy_iteration"]

UNDISCOUNTED_HORIZON = 1e6
"""Replaces 1 / (1 − γ) at γ = 1 when a tolerance is converted to a residual threshold."""


class SolverConfig(NamedTuple):
    """The arguments of `solve_mdp` with the same names."""

    gamma: float
    tolerance: float
    method: SolverMethod
    check_cancelled: CancellationCheck

    def compute_residual_threshold(self, mdp: SparseMdp) -> float:
        """Return a Bellman residual small enough to keep every value within the tolerance."""
        if self.gamma < 1:
            return self.tolerance * (1 - self.gamma)
        min_probability = min(
            mdp.transition_matrix.data.min(initial=1),
            mdp.termination_probability[mdp.can_terminate].min(initial=1),
        )
        inverse_horizon = min(1 / UNDISCOUNTED_HORIZON, min_probability / 1e3)
        return float(min(self.tolerance, 1e-6) * inverse_horizon * min(mdp.max_abs_reward, 1))

    def create_iteration(
        self, mdp: SparseMdp, values: FloatArray, policy: IntArray
    ) -> GaussSeidelIteration:
        """Return sweeps from `values` and `policy` that converge to the tolerance."""
        threshold = self.compute_residual_threshold(mdp)
        return GaussSeidelIteration(
            mdp, self.gamma, threshold, values, policy, self.check_cancelled
        )
