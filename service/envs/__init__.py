"""Environment configs, each of which builds a tabular model or a simulator."""
