"""Tabular learning and planning algorithms: arrays and plain parameters in, arrays out."""
