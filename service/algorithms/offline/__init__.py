"""Estimation from logged episodes."""
