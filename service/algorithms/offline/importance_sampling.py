"""The importance weights of off-policy estimates, on logs and on environments."""

import numpy as np

from service.core.arrays import FloatArray


def compute_importance_ratios(target: FloatArray, behavior: FloatArray) -> FloatArray:
    """Return π(a|s) / b(a|s) for the action probabilities `target` and `behavior`, of one shape.

    The ratio is 0 where `behavior` is 0, because such an action is never sampled.
    """
    return np.divide(target, behavior, out=np.zeros(target.shape), where=behavior > 0)
