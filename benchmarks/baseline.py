"""Every kind of work that the first release measured, beside that release in the same run."""

import json
import statistics
from collections import defaultdict
from functools import cache, partial

import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from benchmarks import load
from benchmarks.measure import (
    BASELINE_COMMIT,
    check_out_baseline,
    create_timer,
    format_range,
    format_target_status,
    print_header,
    print_row,
    start_service,
    time_call,
)
from benchmarks.scale import ROUTE_CASES
from benchmarks.training import PROBLEMS, list_learners
from tests.support.service import load_example

ROW_COUNT = 1_000_000
ROUND_COUNT = 3


def time_training(service, baseline):
    """Yield the durations of the specs that `baseline` resolves, so that both do the same work."""
    known_names = {item["name"] for item in baseline.api.get_json("/v1/algorithms")["items"]}
    for algorithm, overrides in list_learners():
        if algorithm not in known_names:
            continue
        step_count = 10**6 if overrides or algorithm == "dyna_q" else 5 * 10**6
        for environment, _ in PROBLEMS.values():
            spec = {"environment": environment, "algorithm": algorithm, "seed": 0}
            spec = baseline.api.run(spec | {"hyperparameters": overrides | {"steps": 1}})["spec"]
            spec["hyperparameters"]["steps"] = step_count
            yield algorithm + " with λ" * bool(overrides), time_call(service.api.run, spec)[0]
    spec = {"environment": "CartPole-v1", "algorithm": "q_learning"}
    yield "CartPole", time_call(service.api.run, spec | {"hyperparameters": {"steps": 50_000}})[0]


def time_planning(service, _baseline):
    for frozen_share in (0.8, 0.99):
        lake = {"id": "FrozenLake-v1", "desc": generate_random_map(256, frozen_share, seed=0)}
        spec = {"environment": lake, "algorithm": "value_iteration"}
        yield f"256×256 lake, {frozen_share:.0%} ice", time_call(service.api.run, spec)[0]


@cache
def build_input_files():
    """Return a log as CSV and as JSON Lines, and a job with an inline MDP, of `ROW_COUNT` rows."""
    rng, state_count = np.random.default_rng(0), ROW_COUNT // 20
    columns = rng.integers(state_count, size=ROW_COUNT), rng.normal(size=ROW_COUNT).round(2)
    rows = list(enumerate(zip(*(column.tolist() for column in columns), strict=True)))
    steps = [
        {"episode": i // 50, "state": f"s{s % 5000}", "action": f"a{s // 5000 % 4}", "reward": r}
        for i, (s, r) in rows
    ]
    transitions = [
        {
            "state": f"s{i % state_count}",
            "action": f"a{i // state_count % 4}",
            "next_state": f"s{s}",
            "probability": 0.2,
            "reward": r,
        }
        for i, (s, r) in rows
    ]
    csv_rows = [steps[0].keys(), *(step.values() for step in steps)]
    job = {"environment": {"id": "MDP", "transitions": transitions}, "algorithm": "value_iteration"}
    return (
        "\n".join(",".join(map(str, row)) for row in csv_rows).encode(),
        "\n".join(map(json.dumps, steps)).encode(),
        json.dumps(job).encode(),
    )


def time_uploads(service, _baseline):
    api, (csv_log, json_log, inline_job) = service.api, build_input_files()

    def run_log(content, algorithm):
        dataset_id = api.post("/v1/datasets", content=content).json()["id"]
        job = api.run({"trajectories": {"dataset": dataset_id}, "algorithm": algorithm})
        api.get_grid(job, "values")

    def run_inline_job():
        job = api.post("/v1/jobs?wait=60", content=inline_job).json()
        api.get_grid(api.wait_for_completion(job), "values")

    yield "CSV log, mc_prediction", time_call(run_log, csv_log, "mc_prediction")[0]
    yield "CSV log, value_iteration", time_call(run_log, csv_log, "value_iteration")[0]
    yield "JSON Lines log, td_prediction", time_call(run_log, json_log, "td_prediction")[0]
    yield "inline MDP", time_call(run_inline_job)[0]


def time_serving(service, _baseline):
    api, classic_job = service.api, load_example("lake-q-learning")
    yield "the first job", time_call(api.run, classic_job)[0]
    yield "200 seeds", time_call(api.run, {"base": classic_job, "seeds": 200}, "sweeps")[0]
    job = api.run(classic_job)
    requests = {
        "a table read": load.build_get_request(f"/v1/jobs/{job['id']}/tables/values"),
        "a lookup": load.build_get_request(f"/v1/jobs/{job['id']}/lookup?state=1,1"),
        **{
            f"{name}.json, 8 clients": load.build_post_request(
                "/v1/jobs?wait=60", load_example(name)
            )
            for name in ("maze-routes", "lake-q-learning")
        },
    }
    for _ in range(3):
        for label, request in requests.items():
            yield label, 1 / load.measure_request_rate(service.port, [request], 0.5)
        yield "the classic job after idling", create_timer(api.run, classic_job, idle_seconds=1)()


def time_routes(measure, size, service, _baseline):
    return measure(service.api, size)


WORKLOADS = {
    "Training": (time_training, "sqlite"),
    "Planning": (time_planning, "sqlite"),
    "A million rows, from upload to grid": (time_uploads, "sqlite"),
    "Serving on SQLite": (time_serving, "sqlite"),
    "Serving on Postgres": (time_serving, "postgres"),
    **{
        f"The larger of: {title}": (partial(time_routes, measure, size), "sqlite")
        for title, measure, _, size in ROUTE_CASES
    },
}
"""By title: a generator of labeled durations, and the database."""


def compare_with_baseline():
    print_header("Milliseconds", "valuegrid", BASELINE_COMMIT, "× faster")
    with check_out_baseline() as command:
        for title, (time_workload, database) in WORKLOADS.items():
            print_row(f"**{title}**", "", "", "")
            pairs_by_label = defaultdict(list)
            # New services in each round have empty caches. They alternate, as does their order.
            for round_index in range(ROUND_COUNT):
                start = partial(start_service, database, max_queued_jobs=10**6)
                with start() as current, start(command=command, cwd=command.parent) as baseline:
                    order = slice(None, None, (-1) ** round_index)
                    timings = [time_workload(service, baseline) for service in (current, baseline)]
                    for items in zip(*timings[order], strict=True):
                        (label, seconds), (_, baseline_seconds) = items[order]
                        pairs_by_label[label].append((seconds, baseline_seconds))
            for label, pairs in pairs_by_label.items():
                speedup = statistics.median(before / now for now, before in pairs)
                columns = (format_range(column, 1e3) for column in zip(*pairs, strict=True))
                print_row(label, *columns, format_target_status(speedup, 1))
