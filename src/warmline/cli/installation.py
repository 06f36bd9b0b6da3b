"""The steps that `warmline install` and `/warmline setup` share: what to ask, and what to save."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from warmline.analysis.recommendation import learned_habits, recommend
from warmline.analysis.setups import Circumstances, choose
from warmline.cli import histories
from warmline.clients.claude_code.behaviour import CLIENT
from warmline.clients.claude_code.launchers import launchers_to_repair
from warmline.clients.claude_code.settings import ClientSettings
from warmline.engine.transaction import start_habits_from
from warmline.errors import WarmlineError
from warmline.history.reader import History
from warmline.store.settings import Settings, load_settings
from warmline.store.settings_editor import create_settings, set_setting
from warmline.views.install import FULL_CONTEXT_QUESTION, Question, install_question, ttl_question

Result = TypeVar("Result")


def questions_for(route: str, settings: Settings) -> list[Question]:
    """The first is whether to install. What the user has already set is not asked again."""
    advice = _from_history(recommend, settings) or choose(None, Circumstances(client=CLIENT))
    questions = [install_question(advice)]
    if route == "plugin":  # no other route can decline a compaction or set a TTL
        if "keep_full_context" not in settings.written:
            questions.append(FULL_CONTEXT_QUESTION)
        if "ttl" not in settings.written and not ClientSettings(Path.cwd()).ttl():
            questions.append(ttl_question(advice))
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
