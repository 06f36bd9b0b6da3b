"""The steps of an install, and the process by which `/warmline setup` takes them.

The mod runs this module once for the questions, and once with the answers. `warmline install` asks
the same questions in a terminal.
"""

import sqlite3
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from warmline.analysis.recommendation import learned_habits, recommend
from warmline.analysis.setups import PresentSetup, choose
from warmline.cli import histories
from warmline.clients.claude_code.behaviour import CLIENT
from warmline.clients.claude_code.installer import (
    launchers_to_repair,
    link_command,
    require_current_client,
)
from warmline.clients.claude_code.plugin_files import write_setup_launch
from warmline.clients.claude_code.program import parse_version
from warmline.clients.claude_code.settings import ClientSettings
from warmline.engine.transaction import start_habits_from
from warmline.errors import WarmlineError
from warmline.history.reader import History
from warmline.store.settings import Settings, load_settings
from warmline.store.settings_editor import create_settings, set_setting
from warmline.views import install

Result = TypeVar("Result")


def questions_for(route: str, settings: Settings) -> list[install.Question]:
    """The first is whether to install. What the user has already set is not asked again."""
    advice = _from_history(recommend, settings) or choose(None, PresentSetup(client=CLIENT))
    questions = [install.install_question(advice)]
    if route == "plugin":  # no other route can decline a compaction or set a TTL
        if "keep_full_context" not in settings.written:
            questions.append(install.full_context_question(advice))
        if "ttl" not in settings.written and not ClientSettings(Path.cwd()).ttl():
            questions.append(install.ttl_question(advice))
    return questions


def save_answers(answers: dict[str, bool]) -> None:
    create_settings()
    if "keep_full_context" in answers:
        set_setting("keep_full_context", str(answers["keep_full_context"]).lower())
    if "ttl" in answers:
        set_setting("ttl", "auto" if answers["ttl"] else "default")


def seed_forecast() -> None:
    if habits := _from_history(learned_habits, load_settings()):
        start_habits_from(habits)


def repair_launchers() -> list[str]:
    """Returns a line for each repair. One that fails is a warning, and the install goes on."""
    lines = []
    for launcher in launchers_to_repair():
        try:
            launcher.repair()
        except (WarmlineError, OSError) as error:
            histories.warn([f"The {launcher.name} could not be repaired. {error}"])
        else:
            lines.append(f"Repaired the {launcher.name}, which still used {launcher.python}.")
    return lines


def _from_history(
    analyse: Callable[[History, Settings, float], Result], settings: Settings
) -> Result | None:
    try:
        with histories.opened(client="claude") as history:
            return analyse(history, settings, time.time())
    except (WarmlineError, OSError) as error:
        histories.warn([f"{error} Going on without your history."])
        return None


class Message(msgspec.Struct):
    version: str  # the client's
    answers: dict[str, bool] | None = None


def reply_to(message: Message) -> object:
    require_current_client(parse_version(message.version) or (0,))
    if message.answers is None:
        settings = load_settings()
        rows = [f"{label}: {text}" for label, text in install.terms(settings.limits)]
        questions = questions_for("plugin", settings)
        return {"lines": [install.INTRODUCTION["plugin"], *rows], "questions": questions}
    save_answers(message.answers)
    seed_forecast()
    write_setup_launch()
    return {"lines": [*repair_launchers(), *install.set_up(link_command())]}


def main() -> None:
    try:
        reply = reply_to(msgspec.json.decode(sys.stdin.buffer.read(), type=Message))
    except (WarmlineError, OSError, sqlite3.OperationalError) as error:
        sys.exit(" ".join(str(error).split()))
    sys.stdout.buffer.write(msgspec.json.encode(reply))


if __name__ == "__main__":
    main()
