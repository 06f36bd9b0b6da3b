"""Tells the name that a user gave a session from the titles that are made of its conversation.

The client logs both as `custom-title` rows. Only the rows around one show where it came from.
"""

import re
from zlib import crc32

from msgspec import Struct

from warmline.clients.claude_code.transcripts.rows import Row

_FIRST_PROMPT = re.compile(r".* \((?:Branch|Fork)(?: \d+)?\)", re.DOTALL)  # from a bare /branch
_COMMAND = re.compile(r"<command-name>/(\w+)<.*?<command-args>(.?)", re.DOTALL)


class Naming(Struct, array_like=True, gc=False):
    name: str = ""
    # The latest title, and the latest that was judged, as checksums. The client repeats both rows.
    title: int = 0
    judged: int = 0
    # The command that set a name is logged after it, so the name before is kept until then.
    earlier: str = ""
    named_after: int | None = None  # this many requests

    def add_title(self, row: Row) -> None:
        self.title = crc32((row.custom_title or "").encode())

    def add_agent_name(self, row: Row, requests: int) -> None:
        """/rename and `-n` write this row after the title. Claude Desktop's titles have none."""
        name = row.agent_name or ""
        if self.judged != self.title == crc32(name.encode()):
            self.judged = self.title
            if not _FIRST_PROMPT.fullmatch(name):
                self.earlier, self.name, self.named_after = self.name, name, requests

    def add_command(self, text: object, requests: int) -> None:
        """A bare /rename has a model write the name, and /clear carries over a name of any kind."""
        if self.named_after != requests or not isinstance(text, str):
            return
        if found := _COMMAND.search(text):
            command, has_arguments = found[1], found[2] not in ("<", "")
            if command == "clear" or (command == "rename" and not has_arguments):
                self.name = self.earlier
            self.named_after = None if command in ("clear", "rename") else requests
