"""Parses episode logs from tables, JSON Lines episodes or inline JSON into an `EpisodeLog`."""

from service.datasets.logs.inline import read_inline

__all__ = ["read_inline"]
