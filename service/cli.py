"""The `valuegrid` command."""

import os

# There is one worker process per core, so BLAS threads would oversubscribe the CPU.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import ipaddress
import socket
from functools import partial
from typing import Any

import click
import pydantic
import structlog

from service.core.errors import InputError
from service.envs.catalog import get_catalog
from service.jobs.initialization import initialize_database
from service.jobs.pruning import parse_duration, prune
from service.logging_config import configure_logging
from service.settings import Settings
from service.storage.database import Database
from service.storage.driver_errors import DATABASE_ERRORS, describe_error
from service.storage.errors import ConfigurationError
from service.worker.cpu_count import count_usable_cpus
from service.worker.processes import ChildProcess
from service.worker.supervisor import run_supervisor

log = structlog.get_logger()


@click.group()
@click.version_option(package_name="valuegrid")
def main() -> None:
    """Tabular reinforcement learning as a service. Settings come from VALUEGRID_ variables."""


@main.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
@click.option(
    "--workers",
    type=click.IntRange(0),
    default=count_usable_cpus,
    help="Number of worker processes; 0 runs only the API.  [default: one per usable core]",
)
@click.option(
    "--no-auth",
    is_flag=True,
    help="Allow a non-loopback host without an API key, if access is restricted externally.",
)
def serve(host: str, port: int, workers: int, no_auth: bool) -> None:
    """Migrate the database, then run the API and the workers."""
    settings = _load_settings()
    family, address = _resolve_address(host, port)
    if not (ipaddress.ip_address(address[0]).is_loopback or settings.api_key or no_auth):
        raise click.ClickException(
            f"--host {host} is not a loopback address, and no API key is set. Set "
            "VALUEGRID_API_KEY, or pass --no-auth if access to the port is restricted externally."
        )
    _migrate_database(settings)
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise click.ClickException(f"Cannot listen on {host}:{port}: {error.strerror}.") from None

    # gunicorn sets this too, but too late for a client that connects during its startup.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    api_process = ChildProcess(partial(_run_api, settings, listener), settings.log_level)
    url_host = f"[{host}]" if ":" in host else host
    log.info("listening", url=f"http://{url_host}:{listener.getsockname()[1]}", workers=workers)
    listener.close()
    if not run_supervisor(settings, workers, api_process):
        raise click.ClickException("The API process exited unexpectedly.")


@main.command("worker")
@click.option(
    "--workers",
    type=click.IntRange(1),
    default=count_usable_cpus,
    help="Number of worker processes.  [default: one per usable core]",
)
def run_workers(workers: int) -> None:
    """Run only workers, on any host that can connect to the database."""
    settings = _load_settings()
    _migrate_database(settings)
    run_supervisor(settings, workers)


@main.command()
def migrate() -> None:
    """Migrate the database schema to the newest revision."""
    _migrate_database(_load_settings())


@main.command("prune")
@click.option(
    "--older-than",
    required=True,
    metavar="DURATION",
    help="The minimum age: a number followed by s, m, h, d or w, such as 30d.",
)
@click.option("--dry-run", is_flag=True, help="Print the counts without deleting anything.")
def prune_database(older_than: str, dry_run: bool) -> None:
    """Delete ended jobs that nothing refers to, and datasets that no job uses."""
    try:
        older_than_seconds = parse_duration(older_than)
    except InputError as error:
        raise click.BadParameter(str(error), param_hint="--older-than") from None
    database = _migrate_database(_load_settings())
    try:
        report = prune(database, older_than_seconds, dry_run=dry_run)
    except DATABASE_ERRORS as error:
        raise click.ClickException(f"Cannot prune {database}: {describe_error(error)}") from None
    click.echo(
        f"{'Would delete' if dry_run else 'Deleted'} {report.job_count:,} job(s), "
        f"{report.sweep_count:,} sweep(s) and {report.dataset_count:,} dataset(s)."
    )


@main.command("compile")
def compile_kernels() -> None:
    """Compile and cache the kernels, so that workers start quickly."""
    from service.runner.warm_up import warm_up_kernels

    _load_settings()
    warm_up_kernels()


def _run_api(settings: Settings, listener: socket.socket) -> None:
    from service.server.gunicorn_app import run_server

    run_server(settings, listener)


def _load_settings() -> Settings:
    try:
        settings = Settings()
    except pydantic.ValidationError as error:
        field_errors = (
            # An error that involves several settings has no `loc`, and names them itself.
            "".join(f"VALUEGRID_{str(name).upper()}: " for name in detail["loc"][:1])
            + f"{detail['msg'].removeprefix('Value error, ')}."
            for detail in error.errors()
        )
        raise click.ClickException(" ".join(field_errors)) from None
    configure_logging(settings.log_level)
    try:
        get_catalog(settings.extra_environments)
    except Exception as error:
        raise click.ClickException(f"VALUEGRID_EXTRA_ENVIRONMENTS: {error}") from None
    return settings


def _migrate_database(settings: Settings) -> Database:
    try:
        database = Database(settings.database_url.get_secret_value())
        initialize_database(database)
    except ConfigurationError as error:
        raise click.ClickException(str(error)) from None
    log.info("database ready", database=str(database))
    return database


def _resolve_address(host: str, port: int) -> tuple[socket.AddressFamily, tuple[Any, ...]]:
    """Return the address family and socket address of `host` and `port`, preferring IPv4."""
    try:
        addresses = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise click.ClickException(f"Cannot listen on {host}: {error.strerror}.") from None
    family, *_, address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
    return family, address
