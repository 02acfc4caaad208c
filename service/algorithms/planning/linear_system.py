"""Exact policy evaluation: linear solvers for (I − γ P) v = r."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.arrays import FloatArray, IntArray
from service.core.errors import JobFailure
from service.core.progress import CancellationCheck

MAX_DENSE_STATES = 150
MAX_GTH_STATES = 2000
MAX_MINIMUM_DEGREE_NEIGHBORS = 32
MAX_BICGSTAB_ITERATIONS = 60
MAX_PRECONDITIONED_ITERATIONS = 3000
REFINEMENT_STEPS = 5
# A state's horizon is the expected discounted number of steps from it: (I − γ P)⁻¹ 1.
# Rounding error grows in proportion to the largest horizon.
MAX_UNREFINED_HORIZON = 1e4
MAX_HORIZON = 1e13


class IllConditionedError(JobFailure):
    """No solver can evaluate the policy in double precision."""

    def __init__(self, gamma: float, state_count: int) -> None:
        super().__init__(
            "endings_too_rare",
            f"Policy evaluation is ill-conditioned at gamma={gamma} with {state_count:,} states: "
            "the expected episode length is too large for double precision. Lower gamma.",
        )


class PolicyEvaluationSystem:
    """The Bellman equations of a chain. A solver method returns None if it does not suit them.

    Args:
        chain: An MDP with one action. At gamma 1 it must terminate with probability 1.
        gamma: The discount factor.
        check_cancelled: Called periodically; raises to abort.
    """

    def __init__(self, chain: SparseMdp, gamma: float, check_cancelled: CancellationCheck) -> None:
        self.transition_matrix = chain.transition_matrix
        self.n_states = chain.n_states
        self.gamma = gamma
        self.check_cancelled = check_cancelled
        self.rewards = np.where(chain.has_actions, chain.rewards[:, 0], 0.0)
        # Discounting is equivalent to stopping with probability 1 − γ at each step.
        self.stop_probability = np.where(
            chain.has_actions, 1 - gamma + gamma * chain.termination_probability[:, 0], 1.0
        )
        self.used_fast_solver = False
        self._direct_solver: Callable[[FloatArray], Any] | None = None

    def solve(
        self, max_residual: float, initial_values: FloatArray, *, try_krylov: bool = True
    ) -> FloatArray:
        """Return the state values, shape (n_states,), from the cheapest solver that succeeds.

        Krylov methods suit rapidly mixing chains; slowly mixing ones have sparse LU factors.

        Args:
            max_residual: The largest absolute Bellman residual at which iterative solvers stop.
            initial_values: The starting point of iterative solvers, shape (n_states,).
            try_krylov: Whether to try BiCGSTAB without a preconditioner.

        Raises:
            IllConditionedError: If every solver fails.
        """
        values = self.try_fast_solve(max_residual, initial_values, try_krylov=try_krylov)
        self.used_fast_solver = values is not None
        if values is None and self.n_states > MAX_GTH_STATES and self._has_high_fill_in():
            preconditioner = self._build_preconditioner()
            values = self._solve_bicgstab(
                max_residual, initial_values, MAX_PRECONDITIONED_ITERATIONS, preconditioner
            )
        if values is None and self.n_states > MAX_DENSE_STATES:
            values = self._solve_sparse_lu(np.arange(self.n_states), self._select_ordering())
        if values is None and self.n_states <= MAX_GTH_STATES:
            values = self._solve_gth()
        if values is None or not np.isfinite(values).all():
            raise IllConditionedError(self.gamma, self.n_states)
        return values

    def solve_for_rewards(self, rewards: FloatArray, max_residual: float) -> FloatArray:
        """Like `solve`, with other `rewards`, shape (n_states,). A factorization is reused."""
        self.rewards = rewards
        values = self._solve_with_refinement(self._direct_solver) if self._direct_solver else None
        return self.solve(max_residual, np.zeros(self.n_states)) if values is None else values

    def try_fast_solve(
        self, max_residual: float, initial_values: FloatArray, *, try_krylov: bool = True
    ) -> FloatArray | None:
        """Like `solve`, but try only the cheap solvers and return None if they fail."""
        if self.n_states <= MAX_DENSE_STATES:
            matrix = np.eye(self.n_states) - self.gamma * self.transition_matrix.toarray()
            try:
                return self._solve_with_refinement(partial(np.linalg.solve, matrix))
            except np.linalg.LinAlgError:
                return None
        _, component = csgraph.connected_components(self.transition_matrix, connection="strong")
        if np.bincount(component).max() <= MAX_DENSE_STATES:
            # Components are numbered in reverse topological order, so this is block triangular.
            return self._solve_sparse_lu(np.argsort(component)[::-1], "NATURAL")
        if not try_krylov:
            return None
        return self._solve_bicgstab(max_residual, initial_values, MAX_BICGSTAB_ITERATIONS)

    @cached_property
    def _system_matrix(self) -> Any:
        return sparse.eye_array(self.n_states, format="csr") - self.gamma * self.transition_matrix

    def _compute_residual(self, rewards: FloatArray, values: FloatArray) -> FloatArray:
        """Return r − (I − γ P) v, computed from value differences.

        Forming 1 − γ P directly would lose a small stop probability to cancellation.
        """
        matrix = self.transition_matrix
        states = np.repeat(np.arange(self.n_states), np.diff(matrix.indptr))
        weighted_differences = matrix.data * (values[matrix.indices] - values[states])
        expected_differences = np.bincount(states, weighted_differences, self.n_states)
        return rewards + self.gamma * expected_differences - self.stop_probability * values

    def _solve_with_refinement(self, solve: Callable[[FloatArray], Any]) -> FloatArray | None:
        """Apply the direct solver `solve`, with iterative refinement if the horizon is long."""
        solutions: FloatArray = solve(np.column_stack((self.rewards, np.ones(self.n_states))))
        values, horizons = solutions[:, 0], solutions[:, 1]
        # A true horizon is at least 1, so a smaller one shows that the solver lost all precision.
        if not 0.5 < horizons.min() <= horizons.max() < MAX_HORIZON:
            return None
        self._direct_solver = solve
        if horizons.max() > MAX_UNREFINED_HORIZON:
            for _ in range(REFINEMENT_STEPS):
                values = values + solve(self._compute_residual(self.rewards, values))
        return values

    def _solve_sparse_lu(self, permutation: IntArray, column_ordering: str) -> FloatArray | None:
        """Reorder the states by `permutation` and factorize with SuperLU's `column_ordering`."""
        try:
            lu = _factorize_matrix(
                self._system_matrix[permutation][:, permutation], column_ordering
            )
        except RuntimeError:  # The matrix is singular in double precision.
            return None
        inverse_permutation = np.argsort(permutation)
        return self._solve_with_refinement(
            lambda rhs: lu.solve(rhs[permutation])[inverse_permutation]
        )

    def _solve_gth(self) -> FloatArray:
        """Solve by Grassmann-Taksar-Heyman elimination, which never subtracts probabilities.

        It takes cubic time, but stays accurate however small the termination probability is.
        """
        # Columns: reward, stop probability, then the discounted probability of each next state.
        rows = np.column_stack(
            (self.rewards, self.stop_probability, self.gamma * self.transition_matrix.toarray())
        )
        values = np.zeros(self.n_states)
        with np.errstate(all="ignore"):
            for state in reversed(range(self.n_states)):
                column = state + 2
                pivot_row = rows[state, :column]
                pivot_row /= pivot_row[1:].sum()
                predecessors = np.flatnonzero(rows[:state, column])
                rows[predecessors, :column] += np.outer(rows[predecessors, column], pivot_row)
                self.check_cancelled()
            for state in range(self.n_states):
                values[state] = rows[state, 0] + rows[state, 2 : state + 2] @ values[:state]
        return values

    def _select_ordering(self) -> str:
        """Prefer minimum degree, which halves the fill-in on grids but is slow on dense columns."""
        matrix = self.transition_matrix
        degrees = np.diff(matrix.indptr) + np.bincount(matrix.indices, minlength=self.n_states)
        return "MMD_AT_PLUS_A" if degrees.max() <= MAX_MINIMUM_DEGREE_NEIGHBORS else "COLAMD"

    def _has_high_fill_in(self) -> bool:
        """Predict LU fill-in from the bandwidth: low for grids and paths, high if random."""
        rank = np.argsort(csgraph.reverse_cuthill_mckee(self.transition_matrix))
        states, next_states = self.transition_matrix.nonzero()
        median_distance = np.median(np.abs(rank[states] - rank[next_states]))
        return bool(median_distance > 4 * np.sqrt(self.n_states))

    def _build_preconditioner(self) -> Any:
        """Return a symmetric Gauss-Seidel preconditioner, which propagates values along paths."""
        lower, upper = (
            _factorize_matrix(get_triangle(self._system_matrix), "NATURAL")
            for get_triangle in (sparse.tril, sparse.triu)
        )
        diagonal = self._system_matrix.diagonal()
        return linalg.LinearOperator(
            self._system_matrix.shape, lambda rhs: upper.solve(diagonal * lower.solve(rhs))
        )

    def _solve_bicgstab(
        self,
        max_residual: float,
        initial_values: FloatArray,
        max_iterations: int,
        preconditioner: Any = None,
    ) -> FloatArray | None:
        """Solve by restarted BiCGSTAB, with at most `max_iterations` between restarts."""

        def run_restarts(
            rewards: FloatArray, values: FloatArray, target_norm: float
        ) -> FloatArray | None:
            """Solve for the remaining error while each restart reduces the residual tenfold."""
            previous_norm = np.inf
            while True:
                residual = self._compute_residual(rewards, values)
                norm = float(np.abs(residual).max())
                if norm <= target_norm:
                    return values
                if not norm < previous_norm / 10:
                    # Stagnation is acceptable only at the level of rounding error.
                    acceptable_norm = min(1e-13 * np.abs(values).max(), previous_norm * 10)
                    return values if norm <= acceptable_norm else None
                correction, _ = linalg.bicgstab(
                    self._system_matrix,
                    residual / norm,
                    rtol=1e-13,
                    atol=target_norm / norm,
                    maxiter=max_iterations,
                    M=preconditioner,
                    callback=lambda _: self.check_cancelled(),
                )
                values, previous_norm = values + norm * correction, norm

        with np.errstate(all="ignore"):
            if self.gamma == 1:
                # The error is up to the residual times the horizon, so estimate the horizon first.
                horizons = run_restarts(np.ones(self.n_states), np.zeros(self.n_states), 0.1)
                if horizons is None or np.abs(horizons).max() > MAX_HORIZON:
                    return None
                max_residual *= min(1.0, MAX_UNREFINED_HORIZON / horizons.max())
            return run_restarts(self.rewards, initial_values, max_residual)


def _factorize_matrix(matrix: Any, column_ordering: str) -> Any:
    return linalg.splu(matrix.tocsc(), column_ordering, diag_pivot_thresh=0, relax=1, panel_size=1)
