import time

import pytest

from tests.support.agents import AgentApi, World
from warmline.sdk import faults, worker


@pytest.fixture
def world(scratch_home, monkeypatch, caplog):
    """A fresh worker, which is stopped while the state folder is still the test's."""
    worker.restart()
    faults.note_call()  # an earlier test's client may be freed during this one
    faults.warn_once.cache_clear()
    with AgentApi() as api:
        world = World(api)
        monkeypatch.setattr(time, "time", world.now)
        yield world
        worker.current_worker().close()
        world.client.close()
    assert not [each for each in caplog.get_records("call") if "could not" in each.getMessage()]
