"""Compiled dynamics of the classic control problems, behind the sampler's C callback.

Each module evaluates its equations in the same floating-point order as Gymnasium. The systems are
unstable or chaotic, so a difference in the last bit would grow into another trajectory.
"""
