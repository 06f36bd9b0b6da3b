import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support.client import Machine
from tests.support.postgres import programs, running_cluster

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# These start the real client, PostgreSQL or Chromium. A test that uses one, even through another
# fixture, is slow. Any other test that takes several seconds needs `pytest.mark.slow`.
SLOW_FIXTURES = {"new_machine", "cluster", "browser"}


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    """No test can reach the real user's client or state."""
    for name in list(os.environ):
        if name.startswith(("CLAUDE", "ANTHROPIC", "WARMLINE", "XDG_", "CODEX", "PI_", "APPDATA")):
            monkeypatch.delenv(name)
    home = tmp_path / "home"
    (home / ".claude").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / ".claude"))
    monkeypatch.setenv("WARMLINE_HOME", str(home / "warmline"))
    return home


@pytest.fixture
def new_machine(tmp_path_factory):
    """Makes computers for the real client: `new_machine(speed=20, SOME_VARIABLE="1")`."""
    with ExitStack() as machines:
        yield lambda **options: machines.enter_context(
            Machine(tmp_path_factory.mktemp("machine"), **options)
        )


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


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="Fail a test that lacks a system tool."
    )


def pytest_itemcollected(item):
    if SLOW_FIXTURES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    # The public data sets in ../shared are no part of the project, so their tests may always skip.
    if report.skipped and item.config.getoption("no_skips") and "shared" not in report.longrepr[2]:
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.fixture(scope="module")
def with_cursors():
    """Even a small file is then read on from where the last reading ended."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warmline.history.lines.LEAST_RESUMED_BYTES", 0)
        yield
