import json
import os
import shlex
import subprocess
import sys
import time

import pytest

from tests.support.command import warmline
from tests.support.histories import config
from tests.support.mod import Mod
from warmline.clients.claude_code.settings import user_settings_path
from warmline.store.paths import home

SESSION = "5e551011-0000-4000-8000-000000000000"


def run(argv, given, **env):
    data = given if isinstance(given, bytes) else json.dumps(given).encode()
    env = {**os.environ, "NO_COLOR": "1", "COLUMNS": "120", **env}
    result = subprocess.run(argv, input=data, env=env, capture_output=True, check=True)
    return result.stdout.decode().rstrip("\n"), result.stderr.decode()


def line(given, *args, **env):
    printed, errors = run([sys.executable, "-m", "warmline", "statusline", *args], given, **env)
    assert not errors
    return printed


def client_input(ago_s=10, model="claude-opus-5-6", ttl="5m", **cache):
    expires_at = time.time() - ago_s + {"5m": 300, "1h": 3600}[ttl]
    cache = {"ttl": ttl, "expires_at": expires_at, "recache_tokens_if_cold": 150_000, **cache}
    return {"session_id": SESSION, "model": {"id": model}, "prompt_cache": cache}


def beaten(ago_s):
    mod = Mod(SESSION, now=time.time() - ago_s)
    mod.request(calls_tool=True)
    mod.beat()
    return mod


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "● warm 4m · 150k, +$0.72 if cold"),
        ({"ttl": "1h", "model": "claude-opus-5-6[1m]"}, "● warm 59m · 150k, +$1.17 if cold"),
        ({"ago_s": 260}, "● warm <1m · 150k, +$0.72 if cold"),
        ({"ago_s": 301}, "○ cold · 150k, +$0.72 to send"),
        ({"model": "mystery"}, "● warm 4m · 150k"),
        ({"recache_tokens_if_cold": None}, "○ no cache"),
    ],
)
def test_without_the_plugin_it_goes_by_the_client(given, expected):
    assert line(client_input(**given)) == expected
    assert not home().exists()


def test_fast_mode_and_the_users_own_prices_count():
    assert "$1.44" in line({**client_input(), "fast_mode": True})
    warmline("config", "set", "prices.mystery", "claude-sonnet-4-6")
    assert "$0.52" in line(client_input(model="mystery"))


def test_a_beat_keeps_it_warm_where_the_client_sees_a_cold_cache():
    beaten(ago_s=370)
    assert line(client_input(ago_s=370)).startswith("● warm 3m · 150k, +$0.72 if cold · 1 beat")
    assert line({**client_input(ago_s=370), "session_id": "other"}).startswith("○ cold")
    assert line(b"").startswith("● warm 3m")


def test_another_model_finds_it_cold_and_has_its_own_price():
    beaten(ago_s=290)
    assert line(client_input(290, "claude-sonnet-4-6")) == "○ cold · 150k, +$0.52 to send · 1 beat"


def test_a_resumed_session_is_priced_unless_it_was_compacted_since():
    mod, resumed = beaten(ago_s=1000), {"session_id": SESSION}
    assert line(resumed) == "○ cold · 150k, +$0.72 to send · 1 beat"
    for reason in ("compacted", "closed"):
        mod.sync({"kind": "halt", "thread": "main", "reason": reason})
    assert line(resumed) == "○ no cache · 1 beat"


def test_a_request_that_warmline_has_not_heard_of_yet_counts():
    beaten(ago_s=1000)
    assert line(client_input(model="claude-sonnet-4-6")).startswith("● warm 4m")


def test_the_last_collapse_stays_and_is_the_first_to_go_when_room_is_short():
    mod = Mod(SESSION, now=time.time() - 1000)
    mod.request()
    mod.now += 990
    mod.request()
    mod.request(read=150_000)
    at = time.strftime("%H:%M", time.localtime(mod.now))

    assert line(client_input()).endswith(f"lost $0.72 at {at} (expired)")
    assert line(client_input(), COLUMNS="40") == "● warm 4m · 150k, +$0.72 if cold"


@pytest.mark.parametrize(
    "given",
    [
        b"{",
        b"[1]",
        b"\xff\xfe\xfd",
        b"[" * 100_000,
        b'{"session_id": 5}',
        b'{"session_id": "\\u0000"}',
        b'{"prompt_cache": {"expires_at": "soon"}}',
        b'{"prompt_cache": {"expires_at": 1e999, "recache_tokens_if_cold": NaN}}',
    ],
    ids=range(8),
)
def test_bad_input_gives_no_traceback_and_keeps_the_users_line(given):
    assert line(given, "--after", "echo mine") in ("mine  cache unknown", "mine  ○ no cache")


def test_a_damaged_glance_is_passed_over():
    beaten(ago_s=370)
    path = home() / "glances" / SESSION
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_text('{"format": 1}')
    assert line(client_input()) == "● warm 4m · 150k, +$0.72 if cold"


def test_it_loads_no_framework():
    beaten(ago_s=370)
    script = (
        "import sys; before = set(sys.modules); sys.argv[1:] = ['statusline'];"
        "from warmline.__main__ import main; main(); print(*set(sys.modules) - before)"
    )
    loaded = set(run([sys.executable, "-c", script], client_input())[0].split())
    assert "warmline.store.status_snapshot" in loaded
    assert not loaded & {"click", "msgspec", "pathlib", "rich", "sqlite3", "subprocess", "typing"}


def test_it_is_coloured_unless_asked_not_to_be():
    assert line(client_input(), NO_COLOR="", LC_ALL="C").startswith("\x1b[32m● warm")


def test_it_takes_a_line_of_its_own_after_a_long_one():
    assert line(client_input(), "--after", f"echo {'x' * 90}").split("\n")[1].startswith("● warm")


def installed_command():
    return json.loads(user_settings_path().read_text())["statusLine"]["command"]


def test_installing_composes_once_and_uninstalling_restores(tmp_path):
    own = {"type": "command", "command": """grep -c "session_id" | sed 's/1/it'"'"'s/'"""}
    settings = {"theme": "dark é", "statusLine": {**own, "padding": 2}}
    dotfile = tmp_path / "dotfile.json"
    dotfile.write_text(json.dumps(settings))
    dotfile.chmod(0o644)
    user_settings_path().symlink_to(dotfile)

    warmline("statusline", "--install")
    warmline("statusline", "--install")

    command = installed_command()
    assert run(["sh", "-c", command], client_input())[0] == "it's  ● warm 4m · 150k, +$0.72 if cold"
    without_warmline = command.replace(sys.executable, "/gone/python")
    assert run(["sh", "-c", without_warmline], client_input())[0] == "it's"
    warmline("statusline", "--uninstall")
    assert json.loads(dotfile.read_text()) == settings
    assert user_settings_path().is_symlink()
    assert dotfile.stat().st_mode & 0o777 == 0o644


def test_with_no_line_before_none_is_left_after():
    warmline("statusline", "--install")
    assert run(["sh", "-c", installed_command()], client_input())[0].startswith("● warm")
    without_warmline = installed_command().replace(sys.executable, "/gone/python")
    assert run(["sh", "-c", without_warmline], client_input()) == ("", "")
    warmline("statusline", "--uninstall")
    assert json.loads(user_settings_path().read_text()) == {}


@pytest.mark.parametrize("text", ['{"a": 1,}', "[]", '{"statusLine": "echo"}'])
def test_settings_that_it_cannot_read_are_left_alone(text):
    (config() / "settings.json").write_text(text)
    result = warmline("statusline", "--install")
    assert (result.exit_code, user_settings_path().read_text()) == (2, text)
    assert "settings.json" in result.stderr


def test_json_gives_the_same_facts():
    result = warmline("statusline", "--json", input=json.dumps(client_input()))
    assert json.loads(result.stdout)["cold_send_usd"] == 0.72


@pytest.mark.parametrize("own", ["{} --after 'echo mine'", "printf 'mine '; {}"])
def test_a_line_that_already_calls_warmline_gets_one_segment(own):
    command = own.format(shlex.join([sys.executable, "-m", "warmline", "statusline"]))
    assert line(client_input(), "--after", command) == "mine  ● warm 4m · 150k, +$0.72 if cold"


def test_wide_characters_in_the_users_line_count_as_two_cells():
    assert line(client_input(), "--after", f"echo {'📁' * 45}").split("\n")[1].startswith("● warm")


def test_the_plugin_does_not_repeat_a_status_line_but_still_warns():
    mod = Mod(now=time.time())
    assert mod.request(calls_tool=True).line

    line(client_input())

    assert mod.sync().line is None
    assert line(b"").startswith("● warm")  # with no input, that session is still the latest
    assert mod.sync(mod.answer_event(mod.next_beat(), status=403)).line
