"""The linear system behind values and occupancies: x = b + M x."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import bicgstab, spsolve

from service.core.arrays import FloatArray

MAX_DENSE_STATES = 200
MAX_KRYLOV_ITERATIONS = 200
RELATIVE_TOLERANCE = 1e-11


def solve_fixed_point(matrix: Any, constants: FloatArray) -> FloatArray:
    """Return the x with x = `constants` + `matrix` x, for a sparse `matrix` of spectral radius < 1.

    A Krylov method converges quickly on well-connected graphs, where a factorization fills in.
    Long chains are the opposite case.
    """
    size = len(constants)
    if size <= MAX_DENSE_STATES:
        return np.asarray(np.linalg.solve(np.eye(size) - matrix.toarray(), constants), np.float64)
    system = sparse.eye_array(size, format="csr") - matrix
    scale = np.abs(constants).max() or 1.0
    # A dense initial guess avoids the breakdown that a single nonzero constant can cause.
    initial = np.linspace(0, 1, size)
    with np.errstate(all="ignore"):
        solution, status = bicgstab(
            system,
            constants / scale,
            initial,
            rtol=RELATIVE_TOLERANCE,
            maxiter=MAX_KRYLOV_ITERATIONS,
        )
    return np.asarray(solution * scale if status == 0 else spsolve(system.tocsc(), constants))
