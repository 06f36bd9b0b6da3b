"""The service managers are scripts here, which act as the real ones are known to."""

import os
import sys

import pytest

from tests.support.command import warmline

# After `bootout` the agent stays for three more calls, and `bootstrap` fails while it is there.
LAUNCHCTL = """
if [ -f stopping ]; then
    echo >> stopping
    [ $(wc -l < stopping) -gt 3 ] && rm loaded stopping
fi
case $1 in
    bootout) [ -f loaded ] || exit 3; touch stopping ;;
    print) [ -f loaded ] || exit 113; echo "$2 = {}" ;;
    bootstrap) [ -f loaded ] && echo "Bootstrap failed: 5" >&2 && exit 5; touch loaded ;;
esac
"""
LOGINCTL = """
case $* in
    show-user*) [ -f lingers ] && echo Linger=yes || echo Linger=no ;;
    *enable-linger*) [ -f forbidden ] && exit 1; touch lingers ;;
esac
"""


@pytest.fixture(autouse=True)
def managers(tmp_path, monkeypatch):
    for name, script in (("launchctl", LAUNCHCTL), ("loginctl", LOGINCTL), ("systemctl", "")):
        (tmp_path / name).write_text(f"#!/bin/sh\ncd {tmp_path}\n{script}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(sys, "platform", "linux")


def test_a_repeat_on_launchd_waits_for_the_old_daemon_to_stop(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert [warmline("service", "install").exit_code for _ in range(2)] == [0, 0]
    assert (tmp_path / "loaded").exists()
    assert not (tmp_path / "stopping").exists()


def test_systemd_lingers_only_when_asked(tmp_path):
    assert "service install --linger" in warmline("service", "install").stdout
    assert not (tmp_path / "lingers").exists()
    assert "log out" not in warmline("service", "install", "--linger").stdout
    assert "log out" not in warmline("service", "install").stdout


def test_lingering_that_is_refused_says_who_can_turn_it_on(tmp_path):
    (tmp_path / "forbidden").touch()
    result = warmline("service", "install", "--linger")
    assert (result.exit_code, "sudo loginctl enable-linger" in result.stdout) == (1, True)
