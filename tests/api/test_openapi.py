"""Conformance of the service to its OpenAPI document."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.service import Service, load_example

CHECKS = (
    "not_a_server_error,status_code_conformance,"
    "content_type_conformance,response_schema_conformance"
)


def test_document_describes_all_spec_fields(api):
    document = api.get_json("/openapi.json")
    schemas = document["components"]["schemas"]
    assert document["openapi"].startswith("3.1")
    assert schemas["Spec"]["properties"]["algorithm"]["enum"] == [
        item["name"] for item in api.get_json("/v1/algorithms")["items"]
    ]
    assert "is_slippery" in schemas["FrozenLakeConfig"]["properties"]
    assert "lambda" in schemas["Hyperparameters"]["properties"]
    assert (
        "application/problem+json"
        in document["paths"]["/v1/jobs"]["post"]["responses"]["422"]["content"]
    )
    assert api.get("/docs", follow_redirects=True).status_code == 200


@pytest.mark.parametrize(
    ("phases", "examples"),
    [
        ("examples,fuzzing", 12),
        pytest.param("examples,coverage,fuzzing,stateful", 100, marks=pytest.mark.slow),
    ],
)
def test_schemathesis_finds_no_failures(database_url, tmp_path, phases, examples):
    limits = {
        "max_training_steps": 60_000,
        "max_state_actions": 20_000,
        "max_sweep_jobs": 40,
        "max_run_seconds": 2,
    }
    with Service(database_url, workers=1, **limits) as service:
        job = service.api.run(load_example("lake-q-learning"))
        sweep = service.api.run(load_example("cliff-sweep"), "sweeps")
        service.api.put("/v1/aliases/prod", json={"job": job["id"]})
        service.api.put("/v1/aliases/member", json={"job": sweep["variants"][0]["jobs"][0]})
        # Generated ids would only produce 404s. The aliases protect these jobs from deletion.
        (tmp_path / "schemathesis.toml").write_text(
            f'[parameters]\n"path.job" = "{job["id"]}"\n"path.sweep" = "{sweep["id"]}"\n'
            '"path.alias" = "other"\n"query.wait" = 0\n"query.other" = "@member"\n'
        )
        process = subprocess.run(
            [
                *(
                    Path(sys.executable).with_name("schemathesis"),
                    "run",
                    f"{service.url}/openapi.json",
                ),
                *("--checks", CHECKS, "--phases", phases, "--max-examples", str(examples)),
                *("--seed", "1", "--generation-database", "none", "--suppress-health-check", "all"),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stdout[-6000:] + process.stderr[-2000:]
        assert not [event for event in service.list_events() if event["level"] == "error"]
