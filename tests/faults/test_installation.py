"""Installation outside the checkout, from a wheel and from a git URL."""

import shutil
import subprocess
import sys

import pytest

from tests.api.test_action_sequences import assert_published
from tests.support.service import ROOT, Service, load_example

pytestmark = pytest.mark.slow


def run_command(*command):
    subprocess.run(command, check=True)


def build_wheel(directory):
    """Build the wheel from a source distribution, to detect files that either one omits."""
    ignore_artifacts = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, directory / "source", ignore=ignore_artifacts)
    run_command(sys.executable, "-m", "build", "--outdir", directory, directory / "source")
    return next(directory.glob("*.whl"))


def get_git_url(_directory):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("get_requirement", [build_wheel, get_git_url])
def test_an_installed_valuegrid_runs_both_examples(get_requirement, tmp_path, monkeypatch):
    bin_directory = tmp_path / "venv/bin"
    run_command(sys.executable, "-m", "venv", bin_directory.parent)
    run_command(bin_directory / "pip", "install", "--quiet", get_requirement(tmp_path))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    url = "" if sys.platform == "linux" else f"sqlite:///{tmp_path}/valuegrid.db"
    with Service(url, command=bin_directory / "valuegrid", cwd=tmp_path) as service:
        api = service.api
        assert service.list_events("database ready")[0]["database"].startswith(str(tmp_path))
        assert_published(api.get_grids(api.run(load_example("maze-routes"))), "every")
        lake = api.run(load_example("lake-q-learning"))
        assert api.get_grid(lake, "values")[0][0] == pytest.approx(0.99**5)
        for path in ("/readyz", "/docs/", f"/v1/jobs/{lake['id']}/tables/values.png"):
            assert api.get(path).status_code == 200, path
