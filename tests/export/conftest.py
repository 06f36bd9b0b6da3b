import os

import pytest

from tests.support.postgres import programs, running_cluster


@pytest.fixture(scope="session")
def cluster():
    if not programs():
        pytest.skip("PostgreSQL is not installed (Debian: apt-get install postgresql)")
    with running_cluster() as running:
        yield running


@pytest.fixture
def team(cluster, monkeypatch):
    """An empty database."""
    for name in list(os.environ):
        if name.startswith("PG"):
            monkeypatch.delenv(name)
    return cluster.new_database()
