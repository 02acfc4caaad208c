"""Learning from sampled episodes.

Each algorithm's module has an update rule (a `loop.Learner`) and a `train_*` function, which runs
that rule with a `driver.Trainer` and returns arrays. All rules share the kernel in `loop`.
"""
