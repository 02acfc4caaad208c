"""No spec that is accepted crashes or hangs a worker. The kernels run with bounds checks here."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.spec.algorithms import REGISTERED
from service.spec.defaults import EXPLORATION_PARAMETERS
from tests.support.service import Service

EXPECTED_ERROR_CODES = {
    "unbounded",
    "diverged",
    "illegal_action",
    "nothing_to_learn",
    "limit_exceeded",
}

numbers = st.sampled_from([0, 1, -1, 0.5, 24, 1e100, -1e100, 1e-300])
fractions = st.sampled_from([0, 1, 0.5, 0.99, 1e-300, 1 - 1e-16])
step_sizes = st.sampled_from([1, 0.5, 1e-9])
labels = st.sampled_from([0, 1, -7, "a", "b", "=c"])
step_limits = {"max_episode_steps": st.sampled_from([1, 2, 50, 10**6])}


def build_objects(required, **optional):
    return st.fixed_dictionaries(
        {
            key: st.just(value) if isinstance(value, str) else value
            for key, value in required.items()
        },
        optional=optional,
    )


def build_maps(letters):
    def split_rows(width, cells):
        return ["".join(cells[i : i + width]) for i in range(0, len(cells) - width + 1, width)]

    cells = st.lists(st.sampled_from(letters), max_size=10).flatmap(
        lambda rest: st.permutations([*rest, "S", "G"])
    )
    return st.builds(split_rows, st.integers(1, 4), cells)


def add_uniform_probabilities(rows):
    pairs = [(row["state"], row["action"]) for row in rows]
    return [
        row | {"probability": 1 / pairs.count(pair)} for row, pair in zip(rows, pairs, strict=True)
    ]


def build_schedules(values):
    return (
        values
        | build_objects({"start": values, "min": values, "decay": step_sizes})
        | build_objects({"start": values, "min": values, "over": step_sizes})
    )


transition = build_objects(
    {"state": labels, "action": labels, "next_state": labels},
    reward=numbers,
    terminal=st.booleans(),
)
environments = st.one_of(
    build_objects(
        {"id": "Maze-v0", "layout": build_maps(".#")},
        reg_r=numbers,
        tar_r=numbers,
        wall_r=numbers,
        on_wall=st.just("end"),
        **step_limits,
    ),
    build_objects(
        {"id": "Maze-v0", "size": st.integers(2, 5)}, layout_seed=st.integers(0, 9), **step_limits
    ),
    build_objects(
        {"id": "FrozenLake-v1", "desc": build_maps("FHS")},
        success_rate=fractions,
        reward_schedule=st.lists(numbers, min_size=3, max_size=3),
        **step_limits,
    ),
    build_objects(
        {"id": "Taxi-v4"},
        is_rainy=st.booleans(),
        rainy_probability=fractions,
        fickle_passenger=st.booleans(),
        **step_limits,
    ),
    build_objects(
        {"id": st.sampled_from(["Blackjack-v1", "CliffWalkingSlippery-v1"])}, **step_limits
    ),
    build_objects(
        {"id": st.sampled_from(["CartPole-v1", "MountainCar-v0", "Acrobot-v1", "Pendulum-v1"])},
        discretize=build_objects({"bins": st.integers(1, 3)}),
        **step_limits,
    ),
    build_objects(
        {
            "id": "MDP",
            "transitions": st.lists(transition, min_size=1, max_size=8).map(
                add_uniform_probabilities
            ),
        },
        **step_limits,
    ),
)
HYPERPARAMETERS = {
    "alpha": build_schedules(step_sizes)
    | build_objects({"halves_after": st.sampled_from([1e-6, 1e18])}),
    "epsilon": build_schedules(fractions),
    "temperature": build_schedules(st.sampled_from([1e-100, 1, 1e100])),
    "visit": st.just("first"),
    "truncation_penalty": numbers,
    "lambda": fractions,
    "n": st.sampled_from([1, 2, 1000]),
    "planning_steps": st.sampled_from([0, 50]),
    "initial_q": numbers,
    "initial_value": numbers,
    "traces": st.just("accumulating"),
    "ucb_scale": st.sampled_from([0, 1, 1e100]),
    "exploring_starts": build_schedules(fractions),
    "exploring_steps": st.sampled_from([1, 3, 10**18]),
    "tolerance": st.sampled_from([1e-12, 1e6]),
}
steps = st.lists(
    build_objects({"state": labels, "action": labels, "reward": numbers}), min_size=1, max_size=4
)
logs = st.lists(
    steps | build_objects({"steps": steps}, final_state=labels, truncated=st.booleans()),
    min_size=1,
    max_size=3,
)
action_sequences = st.lists(
    st.lists(st.integers(0, 1), min_size=1, max_size=6), min_size=1, max_size=3
)


@st.composite
def generate_specs(draw):
    algorithm = draw(st.sampled_from(REGISTERED))
    sources = [build_objects({"environment": environments})] * 3 + [
        build_objects({"trajectories": logs})
    ]
    if algorithm.kind == "prediction":
        sources.append(
            build_objects({"environment": environments, "trajectories": action_sequences})
        )
    spec = draw(draw(st.sampled_from(sources)))
    uses_trajectories = algorithm.kind == "prediction" and "trajectories" in spec
    accepted = algorithm.on_trajectories if uses_trajectories else algorithm.defaults
    hyperparameters = draw(
        build_objects(
            {},
            gamma=fractions,
            **{name: HYPERPARAMETERS[name] for name in accepted if name in HYPERPARAMETERS},
        )
    )
    for name in [name for name in EXPLORATION_PARAMETERS.values() if name in hyperparameters][1:]:
        del hyperparameters[name]
    if "steps" in accepted:
        hyperparameters |= draw(
            build_objects({"steps": st.sampled_from([1, 7, 400])})
            | build_objects({"episodes": st.integers(1, 3)})
        )
    record = draw(st.sampled_from(["auto", "all", "none"]))
    return spec | {
        "algorithm": algorithm.name,
        "hyperparameters": hyperparameters,
        "record": record,
        "seed": 0,
    }


@pytest.fixture(scope="module")
def bounds_checked_service(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checked")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUMBA_BOUNDSCHECK", "1")
        patch.setenv("NUMBA_CACHE_DIR", str(directory / "kernels"))
        service = Service(
            f"sqlite:///{directory}/valuegrid.db",
            workers=1,
            max_training_steps=2000,
            max_run_seconds=30,
        )
    with service:
        yield service, directory / "kernels"


@pytest.mark.parametrize("examples", [400, pytest.param(6000, marks=pytest.mark.slow)])
def test_an_accepted_spec_ends_in_readable_tables_or_an_expected_error(
    bounds_checked_service, examples
):
    (service, cache_directory), succeeded = bounds_checked_service, []
    api, compiled = service.api, set(cache_directory.rglob("*.nbc"))

    @settings(max_examples=examples)
    @given(generate_specs())
    def check_spec(spec):
        response = api.post("/v1/jobs?wait=60", json=spec)
        assert response.status_code in (201, 422), response.text
        if response.status_code == 422:
            return
        job = response.json()
        assert job["attempts"] == 1
        if job["status"] == "failed":
            assert job["error"]["code"] in EXPECTED_ERROR_CODES, service.log[-3000:]
            assert "RUN_SECONDS" not in job["error"]["message"]
            return
        api.get_json(f"/v1/jobs/{job['id']}", tables=",".join(job["result"]["tables"]))
        api.get_json(f"/v1/jobs/{job['id']}/curve")
        if episodes := job["result"]["episodes"]:
            api.get_episode(job, episodes - 1)
        assert api.run(job["spec"])["spec"] == job["spec"]
        succeeded.append(job)

    check_spec()
    assert len(succeeded) > examples / 3
    assert set(cache_directory.rglob("*.nbc")) == compiled, "a job compiled a kernel"
    assert [event for event in service.list_events() if event["level"] != "info"] == []
