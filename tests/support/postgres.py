"""Temporary Postgres and PgBouncer servers on free loopback ports."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.service import wait_until

PASSWORD = "correct-horse-battery"
# Postgres and PgBouncer refuse to run as root.
SERVER_USER = "nobody" if os.geteuid() == 0 else None


def find_programs():
    """Return the directory of initdb and pg_ctl, or None if Postgres is not installed."""
    candidates = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    initdb = candidates[0] if candidates else shutil.which("initdb")
    return initdb and Path(initdb).resolve().parent


def find_pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_port_open(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def create_server_directory():
    directory = Path(tempfile.mkdtemp(prefix="valuegrid-postgres-"))
    if SERVER_USER:
        shutil.chown(directory, SERVER_USER)
    return directory


class Postgres:
    def __init__(self):
        self.port, self.directory = find_free_port(), create_server_directory()
        (self.directory / "password").write_text(PASSWORD)
        credentials = ["--username=tester", "--pwfile=password", "--auth=password"]
        self._run_program("initdb", *credentials, "--encoding=UTF8", "--no-sync")
        self.start()

    def _run_program(self, program, *arguments, check=True):
        command = [find_programs() / program, "-D", self.directory / "data", *arguments]
        subprocess.run(
            command, user=SERVER_USER, cwd=self.directory, check=check, stdout=subprocess.DEVNULL
        )

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run_program("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self, mode="fast"):
        self._run_program("pg_ctl", "stop", "-w", "-m", mode, check=False)

    def get_url(self, database_name="postgres"):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database_name}"

    def create_database(self, options=""):
        """Create an empty database with the CREATE DATABASE `options`, and return its URL."""
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.get_url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.get_url(name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self.directory)


@contextlib.contextmanager
def start_pgbouncer(postgres_port):
    """Run PgBouncer in session mode in front of `postgres_port`, and yield its port."""
    port, directory = find_free_port(), create_server_directory()
    (directory / "users.txt").write_text(f'"tester" "{PASSWORD}"\n')
    (directory / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres_port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = plain\nauth_file = users.txt\npool_mode = session\ndefault_pool_size = 50\n"
    )
    command = [find_pgbouncer(), "--quiet", "pgbouncer.ini"]
    with subprocess.Popen(command, user=SERVER_USER, cwd=directory) as process:
        try:
            wait_until(lambda: is_port_open(port))
            yield port
        finally:
            process.kill()
            shutil.rmtree(directory)
