import pytest

from tests.support.command import warmline
from warmline.store.paths import home


@pytest.mark.parametrize(("version", "fix"), [("2.1.338", "claude update"), (None, "PATH")])
def test_install_refuses_an_old_or_missing_client_and_names_the_fix(tmp_path, version, fix):
    if version:
        (tmp_path / "claude").write_text(f"#!/bin/sh\necho '{version} (Claude Code)'\n")
        (tmp_path / "claude").chmod(0o755)

    result = warmline("install", env={"PATH": str(tmp_path)})

    assert result.exit_code == 2
    assert fix in result.stderr
    assert not home().exists()


@pytest.mark.parametrize("knows_the_option", [True, False])
def test_an_old_client_is_offered_the_wake_route_only_if_it_can_be_woken(
    tmp_path, knows_the_option
):
    option = "# asyncRewake\n" * knows_the_option
    (tmp_path / "claude").write_text(f"#!/bin/sh\n{option}echo '2.1.200 (Claude Code)'\n")
    (tmp_path / "claude").chmod(0o755)
    env = {"PATH": str(tmp_path)}

    assert ("--route wake" in warmline("install", env=env).stderr) == knows_the_option
    if not knows_the_option:
        assert "cannot be woken" in warmline("install", "--route", "wake", env=env).stderr
