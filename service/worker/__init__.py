"""The processes that claim jobs, run them and store their results."""
