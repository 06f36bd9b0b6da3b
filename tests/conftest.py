import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support.client import Machine

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    """No test can reach the real user's client or state."""
    for name in list(os.environ):
        if name.startswith(("CLAUDE", "ANTHROPIC", "WARMLINE", "XDG_")):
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
