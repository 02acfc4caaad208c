"""Runs the commands of documentation pages, and compares their output with the page."""

import re
import shutil
import subprocess

import pytest

from tests.conftest import require_program
from tests.support.service import COMMAND, ROOT, Service, build_process_environment

KEYS = {"api_key": "test-api-key", "read_only_api_key": "test-read-only-key"}


@pytest.mark.parametrize(("name", "settings"), [("retraining", KEYS), ("logs", {})])
def test_page_produces_its_documented_output(sqlite_url, tmp_path, name, settings):
    for program in ("curl", "jq"):
        require_program(shutil.which(program), program)
    page = (ROOT / f"docs/{name}.md").read_text()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    lines = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL)).splitlines()
    script = "\n".join(line.removeprefix("$ ") for line in lines if line.startswith("$ "))
    expected_lines = [line for line in lines if not line.startswith("$ ")]
    environment = build_process_environment(sqlite_url, **settings)
    environment |= {"PATH": f"{COMMAND.parent}:{environment['PATH']}", "no_proxy": "*"}
    with Service(sqlite_url, workers=1, **settings) as service:
        process = subprocess.run(
            [
                "bash",
                "-euo",
                "pipefail",
                "-c",
                script.replace("http://localhost:8000", service.url),
            ],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
    assert process.stdout.splitlines() == expected_lines, process.stderr
    assert process.returncode == 0
