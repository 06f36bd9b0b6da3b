import pytest


@pytest.fixture
def installed(new_machine):
    """Makes computers on which `warmline install` has been run."""

    def make(**options):
        machine = new_machine(**options)
        machine.warmline("install")
        return machine

    return make
