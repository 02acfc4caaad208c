"""Request models for jobs and sweeps, their defaults, and the algorithm registry."""
