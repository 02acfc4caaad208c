"""How Monte Carlo prediction weights a return (Sutton and Barto, section 5.5)."""

from typing import NamedTuple, TypeAlias

from service.algorithms.kernels.jit import compile_methods
from service.core.arrays import FloatArray


@compile_methods
class OnPolicy(NamedTuple):
    """Every return has weight 1. As a type of its own, it adds no work to the compiled loop."""

    is_weighted: bool = True

    def get_ratio(self, state: int, action: int) -> float:
        return 1.0

    def weight_return(self, discounted_return: float, ratio: float) -> tuple[float, float]:
        return discounted_return, 1.0


@compile_methods
class ImportanceSampling(NamedTuple):
    ratios: FloatArray
    """π(a|s) / b(a|s), with shape (n_states, n_actions)."""
    is_weighted: bool
    """Whether to divide by the sum of the ratios, and not by the number of returns."""

    def get_ratio(self, state: int, action: int) -> float:
        return self.ratios[state, action]  # type: ignore[no-any-return]

    def weight_return(self, discounted_return: float, ratio: float) -> tuple[float, float]:
        """Return the sample to average and its weight. `ratio` covers the rest of the episode."""
        if self.is_weighted:
            return discounted_return, ratio
        return ratio * discounted_return, 1.0


Importance: TypeAlias = OnPolicy | ImportanceSampling
