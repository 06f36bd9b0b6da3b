"""The live screens use no word that only the docs explain, and fit 80 columns."""

import re

import pytest

from tests.support.command import warmline
from tests.support.mod import Mod
from warmline.core.policy import Action, Decision
from warmline.core.reasons import Reason
from warmline.store.setting_keys import KEYS
from warmline.wording.decisions import why

# An option or an argument, such as --route or thread=False, has to go by its name.
JARGON = re.compile(r"(?i)(?<!-)\b(thread|route|ledger|store|rebuild|daemon|policy|gap)s?\b(?!=)")
COMMANDS = "status log top hold pause resume beat probe watch run unenrol statusline channel"


@pytest.mark.parametrize("command", ["", *COMMANDS.split()])
def test_help_is_plain(command):
    result = warmline(*command.split(), "--help")
    assert result.exit_code == 0, result.output
    assert JARGON.findall(result.stdout) == []


def test_screens_are_plain_and_fit():
    def screens():
        commands = ("status", "log", "hold", "hold 3h --all", "pause", "status", "resume", "log x")
        return "".join(warmline(*each.split(), env={"COLUMNS": "80"}).output for each in commands)

    shown, mod = screens(), Mod()
    mod.request()
    mod.request(thread="a1", calls_tool=True)
    mod.beat()
    shown += screens()

    assert JARGON.findall(shown) == []
    assert max(map(len, shown.splitlines())) <= 80


def test_a_reason_is_a_sentence_and_not_a_setting_s_name():
    said = " ".join(why(Decision(Action.STOP, reason)) for reason in Reason)
    assert JARGON.findall(said) == []
    assert [key for key in KEYS if "_" in key and key in said] == []
