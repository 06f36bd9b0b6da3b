from contextlib import ExitStack

import pytest

from tests.support.peers import PeerMachine


@pytest.fixture
def new_machine(tmp_path_factory):
    with ExitStack() as machines:
        yield lambda: machines.enter_context(PeerMachine(tmp_path_factory.mktemp("machine")))
