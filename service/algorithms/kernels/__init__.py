"""Compilation settings, intrinsics and random number generation for numba kernels."""
