"""The repository as a marketplace: `/plugin install`, `/warmline setup`, and what follows."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.client import need, wait_for
from tests.support.pauses import BIG_PROMPT, SPEED_5M, idle_until, is_full_hit, start_big_session

pytestmark = pytest.mark.e2e
CHECKOUT = Path(__file__).parents[2]
OUTSIDE = dict(os.environ)  # with the real HOME, where pip keeps its settings
URL = "http://127.0.0.1/warmline.git"  # the client refuses file://, so git is told to rewrite this
PLUGIN = "warmline@warmline"
OFFER = "Type /warmline setup"


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    """The wheels that a setup would download, and uv. The client's namespace has no network."""
    folder = tmp_path_factory.mktemp("downloads")
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "download", "-d", folder, *wanted, "editables"], env=OUTSIDE, check=True)
    subprocess.run([*pip, "install", "-t", folder / "uv", "uv"], env=OUTSIDE, check=True)
    return folder


class Shop:
    """A machine that can add a copy of this repository as a marketplace."""

    def __init__(self, machine, downloads):
        need("git")
        self.machine, self.wheels = machine, machine.home / "wheels"
        self.bin, self.repository = machine.home.with_name("bin"), machine.home / "warmline.git"
        self.data = machine.config / "plugins/data/warmline-warmline"
        self.command = machine.home / ".local/bin/warmline"
        self.wheels.symlink_to(downloads)
        machine.env |= {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "PIP_CONFIG_FILE": os.devnull}
        machine.env |= dict.fromkeys(("PIP_FIND_LINKS", "UV_FIND_LINKS"), str(self.wheels))
        (self.bin / "python3").symlink_to(Path(sys.executable).resolve())
        for folder in (".claude-plugin", "src"):
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(CHECKOUT / folder, self.repository / folder, ignore=ignored)
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(CHECKOUT / name, self.repository)
        machine.run("git", "config", "--global", f"url.{self.repository.as_uri()}.insteadOf", URL)
        machine.run("git", "init", self.repository)
        self.publish()

    def publish(self):
        git = ["git", "-C", self.repository, "-c", "user.name=test", "-c", "user.email=test"]
        self.machine.run(*git, "add", "--all")
        self.machine.run(*git, "commit", "--message", "A release")

    def plugin(self, *args, **options):
        return self.machine.run("claude", "plugin", *args, **options)

    def install(self):
        self.plugin("marketplace", "add", URL)
        self.plugin("install", PLUGIN)

    def add_uv(self):
        (self.bin / "uv").symlink_to(self.wheels / "uv/bin/uv")

    def listed(self):
        return [p for p in json.loads(self.plugin("list", "--json").stdout) if "warm" in p["id"]]


@pytest.fixture
def new_shop(new_machine, downloads):
    return lambda **options: Shop(new_machine(**options), downloads)


def set_up(session, *answers):
    """Runs the setup, and picks an answer to each question by its label."""
    session.enter("/warmline setup")
    for question, label in answers:
        wait_for(lambda q=question: q in session.screen, lambda: session.screen, patience_s=240)
        session.press("1" if f"1. {label}" in session.screen else "2")


def agree(session):
    set_up(session, ("warmline on?", "Yes"), ("sessions whole?", "No"), ("warmline pick?", "No"))
    session.wait_to_show("Set up.")


def test_two_plugin_commands_and_the_setup_turn_it_on_and_uninstall_undoes_them(new_shop):
    shop = new_shop()
    machine = shop.machine
    shop.plugin("validate", shop.repository)
    session = machine.session()
    session.enter(f"/plugin marketplace add {URL}")
    session.wait_to_show("Reloaded")
    session.enter(f"/plugin install {PLUGIN}")
    session.wait_to_show("Install for you")
    session.press("Enter")
    session.wait_to_show(OFFER)
    other, _ = start_big_session(machine)

    agree(session)

    other.wait_to_show("next beat")  # for its turn before the setup
    assert "automated use" in session.screen
    assert "Turn warmline on" not in json.dumps(session.say("Anything new?").body)
    assert (shop.data / "venv/bin/pip").exists()
    checks = json.loads(machine.run(shop.command, "doctor", "--json").stdout)["checks"]
    assert {check["verdict"] for check in checks} == {"ok"}

    machine.run(shop.command, "install", "--yes")  # it must not replace the plugin that it is in
    assert "readFromFolder" not in shop.listed()[0]
    machine.run(shop.command, "uninstall")
    assert (shop.listed(), shop.data.exists(), shop.command.is_symlink()) == ([], False, False)
    wait_for(lambda: "next beat" not in other.screen, lambda: other.screen)
    assert "not running" not in other.screen


def test_nothing_is_sent_before_a_yes_and_a_pause_hits_until_the_plugin_is_removed(new_shop):
    shop = new_shop(speed=SPEED_5M)
    machine = shop.machine
    shop.add_uv()
    shop.install()
    assert machine.run("claude", "-p", "hello").stdout == "ok\n"
    assert "without -p" in machine.run("claude", "-p", "/warmline setup").stdout
    assert not (shop.data / "venv").exists()

    session = machine.session()
    set_up(session, ("Turn warmline on?", "No"))
    session.wait_to_show("Left off")
    idle_until(machine, session.say(BIG_PROMPT), 5.2)
    assert (machine.api.beats, shop.command.is_symlink()) == ([], False)

    agree(session)
    before = session.say("Off to lunch")
    idle_until(machine, before, 8)
    back = session.say("I am back")

    assert is_full_hit(back, before)
    assert "uv = " in (shop.data / "venv/pyvenv.cfg").read_text()
    shop.plugin("uninstall", PLUGIN)
    idle_until(machine, back, 5)
    assert (len(machine.api.beats), shop.data.exists()) == (1, False)
    assert "removed itself" in machine.run(shop.command, "uninstall").stderr
    assert not shop.command.is_symlink()


def test_an_update_is_built_unasked_and_warmline_install_takes_over(new_shop):
    shop = new_shop()
    machine = shop.machine
    shop.add_uv()
    shop.install()
    agree(machine.session())
    machine.run(shop.command, "statusline", "--install")
    with open(shop.repository / "src/warmline/__init__.py", "a") as source:
        source.write('__version__ += ".post1"\n')
    shop.publish()
    shop.plugin("marketplace", "update", "warmline")
    shop.plugin("update", PLUGIN)

    session, _ = start_big_session(machine)
    session.wait_to_show("beat at")
    assert "next beat" not in session.screen  # the plugin's line would repeat the status line
    assert ".post1" in machine.run(shop.command, "--version").stdout

    said = machine.warmline("install").stdout
    [plugin] = shop.listed()
    assert Path(plugin["readFromFolder"]).is_relative_to(machine.state)
    assert ("status line" in said, shop.data.exists()) == (True, False)
    assert shop.plugin("marketplace", "add", URL, check=False).returncode


def test_a_failed_download_or_an_old_python_gets_one_line_and_the_session_goes_on(new_shop):
    shop = new_shop()
    shop.install()
    shop.wheels.unlink()
    session = shop.machine.session()
    set_up(session)
    wait_for(lambda: "could not be downloaded" in session.screen, lambda: session.screen, 240)
    assert "hatchling" in (shop.data / "setup.log").read_text()

    shutil.rmtree(shop.data / "venv")
    (shop.bin / "python3").unlink()
    for name in ("python3", *(f"python3.{minor}" for minor in range(11, 16))):
        (shop.bin / name).symlink_to(shutil.which("false"))
    set_up(session)
    session.wait_to_show("Python 3.11 or later was not found")

    session.say("Still working")
    session.exit()
