"""valuegrid: tabular reinforcement learning as a service."""
