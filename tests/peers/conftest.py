from contextlib import ExitStack

import pytest

from tests.support.peers import PeerMachine


@pytest.fixture
def new_machine(tmp_path_factory):
    """Makes computers that have the third-party programs, in place of the usual ones."""
    with ExitStack() as machines:
        yield lambda: machines.enter_context(PeerMachine(tmp_path_factory.mktemp("machine")))
