"""The `valuegrid` command as a subprocess, and an HTTP client for it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[2]
COMMAND = Path(sys.executable).with_name("valuegrid")

# Tests and benchmarks use this checkout's client, whether or not a version is installed.
sys.path.insert(0, str(ROOT / "client" / "src"))
import valuegrid_client  # noqa: E402

SUBMISSION_CLASSES = {"jobs": valuegrid_client.Job, "sweeps": valuegrid_client.Sweep}


def load_example(name):
    return json.loads((ROOT / "examples" / f"{name}.json").read_text())


def wait_until(predicate, timeout_seconds=60):
    """Poll `predicate` and return its first truthy result. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.05)
    return result


def build_process_environment(database_url, **settings):
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("VALUEGRID_")
    }
    values = {"database_url": database_url} | settings
    return inherited | {f"VALUEGRID_{name.upper()}": str(value) for name, value in values.items()}


class Command:
    """`valuegrid` with `arguments`, in a new process group."""

    def __init__(self, database_url, *arguments, command=COMMAND, cwd=None, **settings):
        self.database_url = database_url
        descriptor, self._log = tempfile.mkstemp(prefix="valuegrid-log-")
        self.process = subprocess.Popen(
            [command, *map(str, arguments)],
            env=build_process_environment(database_url, **settings),
            cwd=cwd,
            stdout=descriptor,
            stderr=descriptor,
            start_new_session=True,
        )
        os.close(descriptor)

    @property
    def log(self):
        return Path(self._log).read_text()

    def list_events(self, name=None):
        lines = [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if name in (None, line["event"])]

    def wait_for_events(self, name, count=1):
        def has_events():
            assert self.process.poll() is None, self.log
            return len(self.list_events(name)) >= count

        wait_until(has_events, 300)
        return self.list_events(name)

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.stop()
        self.kill()
        print(self.log[-4000:] if sys.exc_info()[0] else "", end="")
        Path(self._log).unlink()


class Client(httpx.Client):
    """Raw HTTP for assertions on responses, plus `valuegrid_client` calls on JSON documents."""

    def __init__(self, url, **options):
        super().__init__(base_url=url, timeout=120, trust_env=False, **options)
        # Retries would hide the failures that tests look for.
        self.client = valuegrid_client.Client(str(url), max_retries=0, http_client=self)
        self.transport = self.client.transport

    def get_json(self, path, **query):
        return self.transport.get_json(path, **query)

    def submit(self, spec, kind="jobs", **query):
        return SUBMISSION_CLASSES[kind].submit(self.transport, spec, **query).document

    def wait_for_completion(self, job, kind="jobs"):
        """Return the job or sweep when it has finished, with any status."""
        return SUBMISSION_CLASSES[kind](self.transport, job).wait(timeout=600, check=False).document

    def run(self, spec, kind="jobs"):
        submission = SUBMISSION_CLASSES[kind].submit(self.transport, spec, wait=60)
        return submission.wait(timeout=600).document

    def get_grid(self, job, name):
        return valuegrid_client.Job(self.transport, job).get_table_json(name)["grid"]

    def get_grids(self, job):
        return {name: self.get_grid(job, name) for name in job["result"]["tables"]}

    def get_episode(self, job, index):
        return valuegrid_client.Job(self.transport, job).get_episode(index)


class Service(Command):
    """`valuegrid serve` on a free port. The constructor waits until it is ready."""

    def __init__(self, database_url, *arguments, workers=2, port=0, **options):
        super().__init__(
            database_url, "serve", "--port", port, "--workers", workers, *arguments, **options
        )
        try:
            self.port = int(self.wait_for_events("listening")[0]["url"].rpartition(":")[2])
            self.url = f"http://127.0.0.1:{self.port}"
            key = options.get("api_key")
            self.api = Client(self.url, headers={"Authorization": f"Bearer {key}"} if key else {})
            self.wait_for_events("worker ready", workers)
            self.api.get("/healthz")
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *error):
        self.api.close()
        super().__exit__(*error)
