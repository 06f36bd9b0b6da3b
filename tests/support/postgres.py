"""A PostgreSQL cluster of a test's own, on a Unix socket in a temporary folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import quote_plus

import psycopg
from psycopg.rows import namedtuple_row

# Only the owner goes without a password.
ACCESS = "local all owner trust\nlocal all all scram-sha-256\n"


def programs():
    """The folder of initdb and pg_ctl, which Debian keeps off PATH. None if there is none."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


class Cluster:
    def __init__(self, folder):
        self.folder, self.data, self._numbers = folder, folder / "data", count()
        self._as_user = {}
        if os.geteuid() == 0:  # the server refuses to run as root
            shutil.chown(folder, "nobody")
            self._as_user = {"user": "nobody", "extra_groups": []}
        self._run("initdb", "-U", "owner", "-E", "UTF8", "--no-locale", "--no-sync", "-A", "trust")
        (self.data / "pg_hba.conf").write_text(ACCESS)

    def start(self):
        options = f"-c listen_addresses= -c fsync=off -k {self.folder}"
        self._run("pg_ctl", "start", "-o", options, "-l", self.folder / "log")

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def new_database(self):
        name = f"team{next(self._numbers)}"
        Database(self, "postgres").query(f"CREATE DATABASE {name}")
        return Database(self, name)

    def _run(self, program, *args):
        argv = [programs() / program, "-D", self.data, *args]
        env = {"PATH": os.environ["PATH"], "LC_ALL": "C"}
        done = subprocess.run(argv, cwd=self.folder, env=env, capture_output=True, **self._as_user)
        assert done.returncode == 0, done.stderr.decode()


class Database:
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self.dsn = self.dsn_for("owner")

    def dsn_for(self, login):
        return f"postgresql://{login}@{quote_plus(str(self.cluster.folder))}:5432/{self.name}"

    def query(self, statement):
        with psycopg.connect(self.dsn, autocommit=True, row_factory=namedtuple_row) as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def column(self, statement):
        return [row[0] for row in self.query(statement)]


@contextmanager
def running_cluster():
    # Not pytest's folder: only its owner can enter that, and a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="warmline-pg-", dir="/tmp") as folder:
        cluster = Cluster(Path(folder))
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.crash()
