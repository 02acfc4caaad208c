"""Computes every-visit Monte Carlo values from a log file, as a user would with polars."""

import sys

import polars as pl


def compute_values(path):
    steps = pl.read_parquet(path) if path.endswith(".parquet") else pl.read_csv(path)
    returns = pl.col("reward").cum_sum(reverse=True).over("episode").alias("value")
    return dict(steps.select("state", returns).group_by("state").mean().rows())


if __name__ == "__main__":
    print(len(compute_values(sys.argv[1])))
