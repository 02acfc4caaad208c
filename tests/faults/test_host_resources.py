"""Worker memory, CPU quotas, temporary files and process start methods."""

import resource
import shutil
import sys
from pathlib import Path
from statistics import median

import psutil
import pytest

from service.worker import cpu_count
from tests.support.faults import (
    ENDLESS_JOB,
    build_lake_spec,
    find_worker_process,
    get_job,
    get_metrics,
    get_outcome,
    has_exited,
    write_launcher,
)
from tests.support.service import Service, wait_until

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="requires Linux")


def build_maze_spec(size, layout_seed=0):
    environment = {"id": "Maze-v0", "size": size, "layout_seed": layout_seed}
    return {"environment": environment, "algorithm": "value_iteration"}


def get_worker_process(service):
    return psutil.Process(service.list_events("worker ready")[-1]["pid"])


def assert_failed_once_for_memory(api, job):
    job = api.wait_for_completion(job)
    assert (job["status"], job["attempts"], job["error"]["code"]) == ("failed", 1, "out_of_memory")
    api.run(build_lake_spec())


@requires_linux
def test_job_over_the_address_space_limit_fails_once(sqlite_url):
    with Service(sqlite_url, workers=1, api_processes=1) as service:
        service.api.run(build_lake_spec())
        worker = get_worker_process(service)
        limit_bytes = worker.memory_info().vms + 200 * 2**20
        worker.rlimit(resource.RLIMIT_AS, (limit_bytes, limit_bytes))
        assert_failed_once_for_memory(service.api, service.api.submit(build_maze_spec(2236)))


def test_job_killed_for_memory_fails_once(database_url, tmp_path):
    """The test acts as the kernel: it increments the `oom_kill` counter and sends SIGKILL."""
    (vmstat_file := tmp_path / "vmstat").write_text("pgfault 5\noom_kill 7\n")
    setup_code = (
        "import pathlib, service.worker.memory\n"
        f"service.worker.memory.VMSTAT_FILE = pathlib.Path({str(vmstat_file)!r})"
    )
    launcher = write_launcher(tmp_path, setup_code)
    with Service(database_url, workers=1, api_processes=1, command=launcher) as service:
        job = service.api.submit(ENDLESS_JOB)
        wait_until(lambda: get_job(service.api, job)["progress"]["steps"])
        (new_file := tmp_path / "new").write_text("pgfault 5\noom_kill 8\n")
        new_file.replace(vmstat_file)
        find_worker_process(service, job).kill()
        assert_failed_once_for_memory(service.api, job)


@pytest.mark.slow
def test_worker_memory_reaches_a_plateau_over_1500_mazes(sqlite_url):
    with Service(sqlite_url, workers=1, api_processes=1) as service:
        worker, resident_megabytes = get_worker_process(service), []
        for layout_seed in range(1500):
            job = service.api.run(build_maze_spec(200, layout_seed))
            service.api.delete(f"/v1/jobs/{job['id']}")
            resident_megabytes.append(worker.memory_info().rss / 1e6)
    # The worker's caches are full after 50 jobs.
    early_median, late_median = (
        median(resident_megabytes[50:300]),
        median(resident_megabytes[-250:]),
    )
    print(f"{early_median:.0f} MB in jobs 50 to 300, {late_median:.0f} MB in the last 250")
    assert late_median < 1.15 * early_median


def test_service_survives_the_removal_of_its_metrics_directory(sqlite_url, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with Service(sqlite_url, workers=0, api_processes=1) as service:
        api = service.api
        api.get_json("/v1/jobs")
        (directory,) = tmp_path.glob("valuegrid-metrics-*")
        shutil.rmtree(directory)
        assert get_metrics(api)["valuegrid_database_up"] == 1
        api.get_json("/v1/algorithms")
        assert (
            get_metrics(api)["valuegrid_http_requests_total", "GET", "/v1/algorithms", "200"] == 1
        )

        shutil.rmtree(directory)
        (api_process := psutil.Process(service.list_events("request")[0]["pid"])).kill()
        wait_until(lambda: has_exited(api_process))
        assert api.get("/healthz").status_code == 200
        assert get_metrics(api)["valuegrid_http_requests_total", "GET", "/healthz", "200"] == 1


def test_spawned_processes_run_jobs_and_are_replaced(sqlite_url, tmp_path, api):
    setup_code = "from service.worker import processes; processes.START_METHOD = 'spawn'"
    launcher = write_launcher(tmp_path, setup_code)
    expected_outcome = get_outcome(api, api.submit(build_lake_spec()))
    with Service(sqlite_url, workers=1, api_processes=1, command=launcher) as service:
        worker = get_worker_process(service)
        assert "--multiprocessing-fork" in worker.cmdline()
        worker.kill()
        assert get_outcome(service.api, service.api.submit(build_lake_spec())) == expected_outcome
        assert service.stop() == 0


@requires_linux
def test_processes_that_fork_have_no_polars_thread_pool(service):
    service.api.post("/v1/datasets", content="episode,state,reward\n0,0,1\n").raise_for_status()
    supervisor = psutil.Process(service.process.pid)
    forking_processes = [
        supervisor,
        *(child for child in supervisor.children() if child.children()),
    ]
    assert len(forking_processes) == 2
    for process in forking_processes:
        names = [file.read_text() for file in Path(f"/proc/{process.pid}/task").glob("*/comm")]
        assert [name for name in names if name.startswith(("polars", "rayon", "async"))] == []


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("3:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "50000"}, 1),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1"}, 64),
        ("3:cpuset:/", {"cpu/cpu.cfs_quota_us": "50000"}, 64),
    ],
)
def test_cpu_count_follows_the_cgroup_quota(tmp_path, monkeypatch, membership, files, expected):
    for name, text in (
        {"membership": membership, "cpu/cpu.cfs_period_us": "100000"} | files
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cpu_count, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cpu_count, "MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert cpu_count.count_usable_cpus() == expected
