"""The process behind `/warmline setup`. It runs once for the questions, once with the answers."""

import sqlite3
import sys

import msgspec

from warmline.cli import installation
from warmline.clients.claude_code.command_link import link_command
from warmline.clients.claude_code.installer import require_current_client
from warmline.clients.claude_code.plugin_files import write_setup_launch
from warmline.clients.claude_code.program import parse_version
from warmline.errors import WarmlineError
from warmline.store.settings import load_settings
from warmline.views.install import INTRODUCTION, set_up, terms


class Message(msgspec.Struct):
    version: str  # the client's
    answers: dict[str, bool] | None = None


def reply_to(message: Message) -> object:
    require_current_client(parse_version(message.version) or (0,))
    if message.answers is None:
        settings = load_settings()
        rows = [f"{label}: {text}" for label, text in terms(settings.limits)]
        questions = installation.questions_for("plugin", settings)
        return {"lines": [INTRODUCTION["plugin"], *rows], "questions": questions}
    installation.save_answers(message.answers)
    installation.seed_forecast()
    write_setup_launch()
    return {"lines": [*installation.repair_launchers(), *set_up(link_command())]}


def main() -> None:
    try:
        reply = reply_to(msgspec.json.decode(sys.stdin.buffer.read(), type=Message))
    except (WarmlineError, OSError, sqlite3.OperationalError) as error:
        sys.exit(" ".join(str(error).split()))
    sys.stdout.buffer.write(msgspec.json.encode(reply))


if __name__ == "__main__":
    main()
