"""The web process's memory and responsiveness while it serves large results."""

from functools import partial

import pytest

from tests.support.large_reads import (
    CART_POLE,
    FORMATS,
    download,
    get_peak_web_megabytes,
    probe_health_during,
)
from tests.support.service import Service

pytestmark = pytest.mark.slow


@pytest.fixture
def own_service(sqlite_url):
    with Service(sqlite_url, workers=1, api_processes=1) as service:
        yield service


def test_concurrent_lookups_do_not_load_the_tables(own_service):
    path = f"/v1/jobs/{own_service.api.run(CART_POLE)['id']}/lookup"
    baseline = get_peak_web_megabytes(own_service)
    tasks = [partial(download, own_service, f"{path}?state={index * 10**6}") for index in range(8)]
    probe_health_during(own_service, tasks)
    assert get_peak_web_megabytes(own_service) < baseline + 30


def test_exports_of_20_million_cells_use_bounded_memory(own_service):
    path = f"/v1/jobs/{own_service.api.run(CART_POLE)['id']}"
    baseline = get_peak_web_megabytes(own_service)
    paths = [f"{path}?tables=q", *(f"{path}/tables/q.{file_format}" for file_format in FORMATS)]
    _, latencies = probe_health_during(
        own_service, [partial(download, own_service, path) for path in paths]
    )
    assert get_peak_web_megabytes(own_service) < baseline + 150
    assert len(latencies) > 20


def test_batch_with_1400_actions_uses_bounded_memory(own_service):
    rows = [
        {"state": 0, "action": action, "next_state": 1, "reward": action / 7}
        for action in range(1400)
    ]
    job = own_service.api.run(
        {"environment": {"id": "MDP", "transitions": rows}, "algorithm": "value_iteration"}
    )
    baseline = get_peak_web_megabytes(own_service)
    response = own_service.api.post(f"/v1/jobs/{job['id']}/lookup", json={"states": [0] * 10_000})
    assert response.content.count(b'"best_actions":[1399]') == 10_000
    assert get_peak_web_megabytes(own_service) < baseline + 60
