"""The quality of policies and of value estimates on logs, scored in the true MDP."""

import numpy as np

from benchmarks import log_problems
from benchmarks.measure import print_header, print_row
from service.core.limits import Limits
from service.datasets.context import ParseContext
from service.datasets.serializers import EPISODE_LOG
from service.envs.catalog import get_catalog
from service.results.outputs import FinalArrays
from service.runner.job_runner import JobRunner
from service.spec.job import parse_spec
from tests.support.service import ROOT

SEED = 20_270_106
SEPSIS_FILE = ".peers/lib/*/site-packages/icu_sepsis/envs/assets/dynamics.npz"
SIZES = {
    "Random": (10, 50, 200, 1000),
    "Noisy": (10, 50, 200, 1000),
    "Recurring revenue": (100, 1000, 5000, 20_000),
    "ICU-Sepsis": (1000, 10_000, 100_000),
}
GENERATORS = {
    "Random": log_problems.build_random_problem,
    "Noisy": log_problems.build_noisy_problem,
    "Recurring revenue": log_problems.build_revenue_problem,
}
LOG_COUNT, SEPSIS_LOG_COUNT = 100, 5


def run_default_job(log, gamma):
    """Return the policy and `result.estimate` of value iteration on `log`, run in this process."""
    raw_spec = {
        "algorithm": "value_iteration",
        "trajectories": {"dataset": "log"},
        "hyperparameters": {"gamma": gamma},
    }
    context = ParseContext(Limits(), lambda _: EPISODE_LOG.serialize(log))
    outputs = []
    spec = parse_spec(raw_spec, get_catalog(), context, None)
    result = JobRunner(spec, Limits(), lambda: None, outputs.append).run()
    [tables] = (output.arrays for output in outputs if isinstance(output, FinalArrays))
    return tables["policy"], result["estimate"]


def score_log(problem, reference_values, log):
    """Return the improvements of the product and the baselines, and the estimate's errors."""
    behavior_value, optimal_value = reference_values
    actions, estimate = run_default_job(log, problem.gamma)
    actions = actions[: len(problem.behavior), None]
    policy = np.where(np.isnan(actions), np.nan, actions == np.arange(len(log.action_labels)))
    values = np.array(
        [
            problem.evaluate(np.where(np.isnan(candidate), problem.behavior, candidate))
            for candidate in (
                policy,
                *log_problems.compute_spibb_policies(problem, log, (1, 5, 10)),
            )
        ]
    )
    interval = estimate["policy_value"] or dict.fromkeys(("mean", "low", "high"), np.nan)
    errors = [interval[bound] - values[0] for bound in ("mean", "low", "high")]
    return [*(values - behavior_value) / (optimal_value - behavior_value), *errors]


def generate_problems(family, rng):
    if family in GENERATORS:
        problems = [GENERATORS[family](rng) for _ in range(LOG_COUNT)]
    else:
        problems = [log_problems.load_sepsis_problem(next(ROOT.glob(SEPSIS_FILE)))]
    scored = [
        (problem, (problem.evaluate(problem.behavior), problem.evaluate(problem.optimize_policy())))
        for problem in problems
    ]
    return scored if family in GENERATORS else scored * SEPSIS_LOG_COUNT


def measure_log_quality():
    print("Improvement is 0 for the behavior policy and 1 for the optimum. Figures are means.\n")
    print_header(
        *("Family", "Episodes", "valuegrid", "Maximum likelihood", "SPIBB 5", "SPIBB 10"),
        *("Worst tenth", "Coverage", "Median width / mean error", "Largest error", "No estimate"),
    )
    means = []
    for index, (family, sizes) in enumerate(SIZES.items()):
        rng = np.random.default_rng([SEED, index])
        problems = generate_problems(family, rng)
        for size in sizes:
            scores = np.array(
                [
                    score_log(problem, values, log_problems.sample_log(problem, size, rng))
                    for problem, values in problems
                ]
            )
            improvements = scores[:, :4]
            error, low, high = scores[~np.isnan(scores[:, 4]), 4:].T
            worst_tenth = np.sort(improvements[:, 0])[: max(len(scores) // 10, 1)]
            means.append(improvements.mean(axis=0))
            print_row(
                family,
                f"{size:,}",
                *(f"{value:.2f}" for value in (*means[-1], worst_tenth.mean())),
                f"{np.mean((low <= 1e-9) & (high >= -1e-9)):.0%}",
                f"{np.median(high - low) / np.abs(error).mean():.1f}",
                f"{np.abs(error).max():.3g}",
                len(scores) - len(error),
            )
    print_row("All", "", *(f"{value:.2f}" for value in np.mean(means, axis=0)), *[""] * 5)
