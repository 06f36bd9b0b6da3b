"""Codex as a client. The parser is imported only when a file has to be read."""

import os
import re
from pathlib import Path

from warmline.history.client import Client, Transcript

FOLDERS = ("sessions", "archived_sessions")


class Codex(Client):
    name, title, suffix = "codex", "Codex", ".jsonl"
    parser_version = 2
    usual_name = re.compile(r"rollout-.*")
    opening = re.compile(rb'"type"\s*:\s*"session_meta"')

    def default_places(self) -> list[Path]:
        home = Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser()
        return [home / folder for folder in FOLDERS]

    def owns(self, path: str) -> bool:
        return path.endswith((".jsonl", ".jsonl.zst"))

    def places_for(self, given: Path) -> list[Path]:
        """Codex's home stands for its sessions, as its other files are no transcripts."""
        is_home = (given / "sessions").is_dir() and (given / "config.toml").is_file()
        return [given / folder for folder in FOLDERS] if is_home else [given]

    def read(self, path: str, earlier: Transcript | None) -> Transcript:
        from warmline.clients.codex.parser import Rollout

        return Rollout.read(path, earlier)


CODEX = Codex()
