"""Claude Code as a client. The parser is imported only when a file has to be read."""

import os
import re
from pathlib import Path

from warmline.core.request import Preceding
from warmline.history.client import Client, Transcript
from warmline.store.paths import client_config_dirs

SUFFIX = ".jsonl"
# None of 90 public compactions kept more than 53% of the prompt.
MOST_KEPT_BY_COMPACTION = 0.8


class ClaudeCode(Client):
    name, title, suffix = "claude", "Claude Code", SUFFIX
    parser_version = 5
    usual_name = re.compile(r"(?:[0-9a-f-]{36}|agent-.*)\.jsonl")
    opening = re.compile(rb'"(?:parentUuid|sessionId|leafUuid|messageId|shapeHash|uuid)"\s*:')

    def default_places(self) -> list[Path]:
        places = list(map(_projects_in, client_config_dirs()))
        return places if os.environ.get("CLAUDE_CONFIG_DIR") else places + _desktop_places()

    def places_for(self, given: Path) -> list[Path]:
        """A config folder stands for its projects, and a session's file for its subagents too."""
        if (given / "projects").is_dir() and (given / "settings.json").is_file():
            return [given / "projects"]
        has_subagents = given.is_file() and given.with_suffix("").is_dir()
        return [given, given.with_suffix("")] if has_subagents else [given]

    def read(self, path: str, earlier: Transcript | None) -> Transcript:
        from warmline.clients.claude_code.transcripts.parser import parse

        return parse(path, earlier).finish()

    def mend(self, transcript: Transcript) -> None:
        """A resume can log an old compaction again, and not always as a plain copy.

        The replay leaves the chain whole and the prompt hardly smaller.
        """
        for requests in (transcript.requests, transcript.relayed):
            compacted = set()
            for request in [each for each in requests if each.events & Preceding.COMPACTION]:
                if request.thread in compacted and request.previous is not None:
                    before = requests[request.previous].last_usage.prompt_tokens
                    if request.usage.prompt_tokens > MOST_KEPT_BY_COMPACTION * before:
                        request.events &= ~Preceding.COMPACTION
                compacted.add(request.thread)


def _projects_in(config: Path) -> Path:
    """People also point CLAUDE_CONFIG_DIR at the projects folder itself."""
    is_projects = config.name == "projects" and not os.path.isdir(config / "projects")
    return config if is_projects else config / "projects"


def _desktop_places() -> list[Path]:
    """Claude Desktop gives each Cowork session a config folder of its own.

    Its data folder is Claude-3p where it runs on a third party's API.
    """
    home = Path.home()
    roots = [
        home / "Library/Application Support",
        os.environ.get("XDG_CONFIG_HOME") or home / ".config",
        os.environ.get("APPDATA") or home / "AppData/Roaming",
        os.environ.get("LOCALAPPDATA") or home / "AppData/Local",
    ]
    return sorted(
        place
        for root in roots
        for app in ("Claude", "Claude-3p")
        for sessions in ("local-agent-mode-sessions", "claude-code-sessions")
        if os.path.isdir(folder := os.path.join(root, app, sessions))
        for depth in range(1, 5)
        for place in Path(folder).glob("*/" * depth + ".claude/projects")
    )


CLAUDE_CODE = ClaudeCode()
