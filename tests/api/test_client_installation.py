"""The Python client installed outside the checkout, and a client generated from OpenAPI."""

import importlib
import io
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support.service import ROOT

pytestmark = pytest.mark.slow


def run_command(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def install_package(venv_directory, requirement):
    """Install `requirement` in a new virtual environment, and return its interpreter."""
    python = venv_directory / "bin/python"
    run_command(sys.executable, "-m", "venv", "--without-pip", venv_directory)
    pip = (sys.executable, "-m", "pip", "--python", python)
    run_command(*pip, "install", "--quiet", "--no-compile", requirement)
    return python


def build_wheel(directory):
    """Build from a source archive, so that a file missing from the archive is detected."""
    build_outputs = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT / "client", directory / "source", ignore=build_outputs)
    run_command(sys.executable, "-m", "build", "--outdir", directory, directory / "source")
    return next(directory.glob("*.whl"))


def build_git_url(_directory):
    return f"git+{ROOT.as_uri()}#subdirectory=client"


@pytest.mark.parametrize("build_requirement", [build_wheel, build_git_url])
def test_installed_client_runs_its_readme(service, tmp_path, monkeypatch, build_requirement):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python = install_package(tmp_path / "venv", build_requirement(tmp_path))
    assert list(tmp_path.glob("venv/lib/*/site-packages/valuegrid_client/py.typed"))
    assert not list(tmp_path.glob("venv/lib/*/site-packages/service"))

    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "client/README.md").read_text(), re.S)
    script = example.replace("http://localhost:8000", service.url)
    output = run_command(python, "-c", script, cwd=tmp_path)
    service.api.client.delete_alias("prod")
    assert output.splitlines() == re.findall(r"^print\(.*  # (.*)$", example, re.M)


def test_generated_client_uploads_a_dataset_and_downloads_a_table(service, tmp_path, monkeypatch):
    # The generator's ruff requirement conflicts with the project's, so it has its own venv.
    install_package(tmp_path / "venv", "openapi-python-client")
    monkeypatch.setenv("PATH", str(tmp_path / "venv/bin"), prepend=":")
    generator = tmp_path / "venv/bin/openapi-python-client"
    run_command(
        *(generator, "generate", "--url", f"{service.url}/openapi.json", "--meta", "none"),
        *("--output-path", tmp_path / "generated", "--fail-on-warning"),
    )
    # The generated code imports packages that only the generator's venv has.
    [site_packages] = tmp_path.glob("venv/lib/*/site-packages")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path), str(site_packages)])
    models = importlib.import_module("generated.models")
    file_class = importlib.import_module("generated.types").File
    client = importlib.import_module("generated").Client(
        service.url, raise_on_unexpected_status=True
    )
    operations = {
        operation["operationId"]: importlib.import_module(
            f"generated.api.{operation['tags'][0]}.{operation['operationId']}"
        )
        for methods in service.api.get_json("/openapi.json")["paths"].values()
        for operation in methods.values()
    }

    def call_operation(operation_id, *arguments, **options):
        response = operations[operation_id].sync_detailed(*arguments, client=client, **options)
        assert response.status_code < 300, response.content
        assert response.parsed is not None or response.status_code == 204
        return response.parsed

    log = b"episode,state,action,reward\n1,A,go,2\n1,B,go,3\n"
    dataset = call_operation("upload_dataset", body=file_class(io.BytesIO(log)))
    spec = {"algorithm": "mc_prediction", "trajectories": {"datasets": [dataset.id]}}
    job = call_operation("submit_job", body=models.Spec.from_dict(spec), wait=60)
    table_name = models.ExportTableName.VALUES
    table_file = call_operation("export_table", job.id, table_name, models.ExportTableFormat.NPY)
    assert np.load(table_file.payload).tolist() == [5, 3]
    assert call_operation("get_table", job.id, table_name).grid == [5, 3]
    assert call_operation("lookup_state", job.id, state="A").value == 5
    image = call_operation("draw_curve", job.id, models.DrawCurveFormat.PNG)
    assert image.payload.read(4) == b"\x89PNG"

    # The constructors send the schemas' defaults, which the service must accept.
    spec = models.Spec(
        algorithm=models.SpecAlgorithm.Q_LEARNING,
        environment=models.FrozenLakeConfig(id=models.FrozenLakeConfigId("FrozenLake-v1")),
        hyperparameters=models.Hyperparameters(episodes=200),
    )
    lake_job = call_operation("submit_job", body=spec, wait=60)
    sweep_request = models.SweepRequest.from_dict({"base": spec.to_dict(), "seeds": 2})
    sweep = call_operation("submit_sweep", body=sweep_request, wait=60)
    for job_id in (job.id, lake_job.id):
        call_operation("put_alias", "generated", body=models.AliasRequest(job_id))
    for operation_id, *arguments in [
        *(("get_health",), ("get_readiness",), ("get_metrics",), ("list_aliases",)),
        *(("list_algorithms",), ("list_environments",), ("list_jobs",), ("list_sweeps",)),
        *(("list_datasets",), ("get_dataset", dataset.id), ("get_episode", lake_job.id, 0)),
        *((name, lake_job.id) for name in ("get_job", "get_curve", "list_episodes")),
        *((name, sweep.id) for name in ("get_sweep", "get_sweep_curves", "cancel_sweep")),
        *((name, "generated") for name in ("get_alias", "roll_back_alias", "delete_alias")),
    ]:
        call_operation(operation_id, *arguments)
    assert call_operation("get_diff", lake_job.id, other=sweep.variants[0].jobs[0]).next_ is None
    for kind, resource in (("sweep", sweep), ("job", job), ("dataset", dataset)):
        call_operation(f"delete_{kind}", resource.id)
