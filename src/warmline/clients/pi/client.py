"""pi as a client. The parser is imported only when a file has to be read."""

import os
import re
from pathlib import Path

from warmline.history.client import Client, Transcript

COPIES = f"{os.sep}subagent-artifacts{os.sep}"  # this folder only repeats sessions


class Pi(Client):
    name, title, suffix = "pi", "pi", ".jsonl"
    parser_version = 2
    usual_name = re.compile(r"\d{4}-\d\d-\d\dT[\d-]+Z_.*")
    opening = re.compile(rb'\A\W*type"\s*:\s*"session"')

    def default_places(self) -> list[Path]:
        agent = Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
        sessions = os.environ.get("PI_CODING_AGENT_SESSION_DIR") or agent / "sessions"
        return [Path(sessions).expanduser()]

    def owns(self, path: str) -> bool:
        return path.endswith(self.suffix) and COPIES not in path

    def read(self, path: str, earlier: Transcript | None) -> Transcript:
        from warmline.clients.pi.parser import Session

        return Session.read(path, earlier)


PI = Pi()
