"""Iterative solvers for the Bellman equations of one policy, which update values and residuals."""

import math
from typing import NamedTuple

from service.algorithms.kernels.jit import compile_inline
from service.algorithms.planning.csr import VARIABLE_WIDTH, CsrMatrix, multiply_matrix
from service.core.arrays import FloatArray

MAX_ITERATIONS_PER_DECADE = 10
"""The BiCGSTAB iterations allowed for each tenfold reduction of the residuals."""
MAX_RICHARDSON_RATE = 0.7
"""The factor per step by which the residuals must fall for Richardson iteration to continue."""


class LinearSystem(NamedTuple):
    """The matrix I − γ P. If `is_stochastic`, its images are shifted to start with 0."""

    transition_matrix: CsrMatrix
    width: int
    """The length of every row of `transition_matrix`, or VARIABLE_WIDTH."""
    gamma: float
    is_stochastic: bool


@compile_inline
def reduce_residuals(
    system: LinearSystem,
    values: FloatArray,
    residuals: FloatArray,
    initial_residual: float,
    max_residual: float,
    workspace: FloatArray,
) -> bool:
    """Update `values` until their residuals are within `max_residual`; return False on a stall.

    Args:
        system: The equations of the policy.
        values: Shape (n_states,).
        residuals: The Bellman residuals of `values`. They are overwritten.
        initial_residual: The largest magnitude in `residuals`.
        max_residual: The target, up to a constant if `system` is stochastic.
        workspace: A buffer of shape (4, n_states).
    """
    # Richardson iteration saves vector operations, which matter only beside short, uniform rows.
    if system.width == VARIABLE_WIDTH or not _run_richardson(
        system, values, residuals, initial_residual, max_residual, workspace[0]
    ):
        decade_count = 1 + math.log10(initial_residual / max_residual)
        max_iterations = int(MAX_ITERATIONS_PER_DECADE * decade_count)
        if not _run_bicgstab(system, values, residuals, max_residual, max_iterations, workspace):
            return False
    # Adding the residuals is one more backup under the policy, and needs no matrix product.
    for state in range(len(values)):
        values[state] += residuals[state]
    return True


@compile_inline
def _run_richardson(
    system: LinearSystem,
    values: FloatArray,
    residuals: FloatArray,
    initial_residual: float,
    max_residual: float,
    expectations: FloatArray,
) -> bool:
    """Repeat backups while they converge fast. Return whether `max_residual` was reached.

    On a random graph, whose eigenvalues fill a disk, no Krylov method needs fewer matrix products.
    """
    # Subtracting the offset can double a residual.
    expected_residual = 2 * initial_residual
    while True:
        multiply_matrix(system.transition_matrix, system.width, residuals, expectations)
        offset = system.gamma * expectations[0] * system.is_stochastic
        expected_residual *= MAX_RICHARDSON_RATE
        converged_count, on_schedule_count = 0, 0
        for state in range(len(values)):
            values[state] += residuals[state]
            residuals[state] = residual = system.gamma * expectations[state] - offset
            converged_count += abs(residual) <= max_residual
            on_schedule_count += abs(residual) <= expected_residual
        if converged_count == len(values) or on_schedule_count < len(values):
            return converged_count == len(values)


@compile_inline
def _run_bicgstab(
    system: LinearSystem,
    values: FloatArray,
    residuals: FloatArray,
    max_residual: float,
    max_iterations: int,
    workspace: FloatArray,
) -> bool:
    """Update `values` and their `residuals`. Return whether those fell within `max_residual`.

    `workspace` has shape (4, n_states). The algorithm is that of van der Vorst (1992).
    """
    n_states = len(values)
    shadow, direction = workspace[0], workspace[1]
    direction_image, residual_image = workspace[2], workspace[3]
    rho, offset = 0.0, residuals[0] * system.is_stochastic
    for state in range(n_states):
        residuals[state] -= offset
        direction[state] = residuals[state]
        # A shadow residual that is as sparse as the first residual would cause a breakdown.
        shadow[state] = residuals[state] + max_residual * ((state * 40503 & 255) / 256 - 0.5)
        rho += shadow[state] * residuals[state]
    for _ in range(max_iterations):
        alpha = rho / _multiply_vector(system, direction, direction_image, shadow)[0]
        if _take_step(alpha, direction, direction_image, values, residuals, max_residual):
            return True
        product, squared_norm = _multiply_vector(system, residuals, residual_image, residuals)
        omega = product / squared_norm
        if _take_step(omega, residuals, residual_image, values, residuals, max_residual):
            return True
        previous_rho, rho = rho, 0.0
        for state in range(n_states):
            rho += shadow[state] * residuals[state]
        beta = rho / previous_rho * alpha / omega
        for state in range(n_states):
            correction = direction[state] - omega * direction_image[state]
            direction[state] = residuals[state] + beta * correction
    return False


@compile_inline
def _multiply_vector(
    system: LinearSystem, vector: FloatArray, image: FloatArray, other: FloatArray
) -> tuple[float, float]:
    """Set `image` to `system` times `vector`. Return its dot products with `other` and itself."""
    multiply_matrix(system.transition_matrix, system.width, vector, image)
    offset = (vector[0] - system.gamma * image[0]) * system.is_stochastic
    product, squared_norm = 0.0, 0.0
    for state in range(len(vector)):
        image[state] = entry = vector[state] - offset - system.gamma * image[state]
        product += entry * other[state]
        squared_norm += entry * entry
    return product, squared_norm


@compile_inline
def _take_step(
    step_size: float,
    direction: FloatArray,
    image: FloatArray,
    values: FloatArray,
    residuals: FloatArray,
    max_residual: float,
) -> bool:
    """Move `values` along `direction`. Return whether all `residuals` are within `max_residual`."""
    for state in range(len(values)):
        values[state] += step_size * direction[state]
    converged_count = 0
    for state in range(len(values)):
        residuals[state] -= step_size * image[state]
        converged_count += abs(residuals[state]) <= max_residual
    return converged_count == len(values)
