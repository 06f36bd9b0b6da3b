"""The few fields of a transcript's rows that are read, and the events and names in them.

The decoder skips all other fields unparsed. One flat struct serves every row type: a tagged union
would scan each line twice to find its tag, and would refuse the types that a later client adds.
"""

import re
from datetime import datetime
from typing import Annotated
from zlib import crc32

import msgspec
from msgspec import Meta, Raw, Struct

from warmline.clients.claude_code import BEAT_MARK
from warmline.core.request import Preceding
from warmline.history.lines import RowDecoder
from warmline.providers.anthropic.rules import Count, Counts, Diagnostics, Tagged

NO_JSON = Raw(b"null")
_ROW_KEYS = {"parentUuid", "sessionId", "shapeHash"}

SYSTEM_EVENTS: dict[str | None, int] = {
    "compact_boundary": Preceding.COMPACTION,
    "microcompact_boundary": Preceding.MICROCOMPACTION,
    "api_error": Preceding.API_ERROR,
}
_ATTACHMENT_EVENTS: dict[str | None, int] = {
    "date_change": Preceding.NEW_DAY,
    "invoked_skills": Preceding.SKILL,
    "deferred_tools_delta": Preceding.TOOL_LIST,
    "mcp_instructions_delta": Preceding.TOOL_LIST,
    "plan_mode_exit": Preceding.MODE_CHANGE,
    "plan_mode_reentry": Preceding.MODE_CHANGE,
    "auto_mode_exit": Preceding.MODE_CHANGE,
}
# What each of these attachments lists in the fixed prefix.
LISTINGS: dict[str | None, str] = {
    "skill_listing": "skill",
    "agent_listing_delta": "agent",
    "deferred_tools_delta": "tool name",
    "mcp_instructions_delta": "MCP instructions",
    "instructions": "memory",
}
# No other attachment implies an event, lists something or adds a hook's text.
TELLING_ATTACHMENTS = {*_ATTACHMENT_EVENTS, *LISTINGS, "hook_additional_context"}
TELLING_HOOKS = {"SessionStart", "UserPromptSubmit"}
_COMMANDS = {
    **dict.fromkeys(("model", "effort", "fast"), Preceding.RETUNING),
    **dict.fromkeys(("login", "logout"), Preceding.RETUNING | Preceding.LOGIN),
    "reload-plugins": Preceding.RETUNING | Preceding.TOOL_LIST,
    **dict.fromkeys(("mcp", "plugin", "chrome", "ide"), Preceding.TOOL_LIST),
    **dict.fromkeys(
        ("add-dir", "advisor", "agents", "cd", "config", "memory", "output-style", "permissions"),
        Preceding.COMMAND,
    ),
    "resume": Preceding.RESUME,
}
# Each of these commands also has a bit of its own, so that a collapse can name it.
COMMAND_BITS = {name: 1 << Preceding.CLIENT_BITS + n for n, name in enumerate(_COMMANDS)}
_IMAGE = re.compile(rb'\[.{0,600}?"(?:image|base64)"\s*[,}]', re.DOTALL)
_BILLED = re.compile(r"\.message(\.usage)?|.*_tokens")
_NO_CHANGE = ("Cancelled", "Kept ", "Login interrupted")  # their answers to Esc, on 2.1.358
# How the user rows that the client itself writes begin. Older clients give no other sign of them.
_OPENINGS = {
    "[Request interrupted": Preceding.INTERRUPT,
    "Base directory for this skill": Preceding.SKILL,
    "Continue from where you left off": Preceding.RESUME,
    "<task-notification": 0,
    "<teammate-message": 0,
    **{f"<local-command-stdout>{words}": Preceding.CANCELLED for words in _NO_CHANGE},
    "<local-command-": 0,
    **{f"<command-name>/{name}<": _COMMANDS[name] | bit for name, bit in COMMAND_BITS.items()},
    "<command-name>": 0,  # a built-in command; one that prompts opens with <command-message>
    "<bash-": 0,
    "<channel ": 0,
    "Stop hook feedback": 0,
}
_ANY_OPENING = tuple(_OPENINGS)
# A beat arrives as a worker's prompt, a wake hook's notice (which the client wraps) or a channel's.
_BEAT_NOTICE = re.compile(
    r"(?:<task-notification>.{0,200}?<system-reminder>.{0,500}?|<channel [^>]*>\s*)?"
    f"{BEAT_MARK}:",
    re.DOTALL,
)
_BEAT_CONTEXT = f'"{BEAT_MARK}:'.encode()


_FIRST_PROMPT = re.compile(r".* \((?:Branch|Fork)(?: \d+)?\)", re.DOTALL)  # from a bare /branch
_COMMAND = re.compile(r"<command-name>/(\w+)<.*?<command-args>(.?)", re.DOTALL)


class Block(Struct, gc=False):
    type: str | None = None
    name: str | None = None
    text: Raw = NO_JSON
    input: Raw = NO_JSON
    content: Raw = NO_JSON  # of a tool's result


class RowMessage(Struct, gc=False):
    model: str | None = None
    id: str | None = None
    content: list[Block] | str | None = None
    usage: Counts | None = None
    stop_reason: str | None = None
    diagnostics: Diagnostics | None = None


class Origin(Struct, gc=False):
    kind: str | None = None


class Detail(Struct, gc=False, rename="camel"):
    """An attachment, or a progress row's data."""

    type: str | None = None
    hook_event: str | None = None
    content: Raw = NO_JSON
    agent_id: str | None = None
    message: "Row | str | None" = None
    # Of the attachments that list something in the fixed prefix:
    names: Raw = NO_JSON
    added_names: Raw = NO_JSON
    added_types: Raw = NO_JSON
    added_lines: Raw = NO_JSON
    added_blocks: Raw = NO_JSON
    files: Raw = NO_JSON


class Row(Struct, gc=False, rename="camel"):
    parent_uuid: str | None = ""  # None starts a chain; "" is a row that does not say
    is_sidechain: bool | None = None
    agent_id: str | None = None
    message: RowMessage | None = None
    attachment: Detail | None = None
    data: Detail | None = None
    request_id: str | None = None
    request_ref: str | None = None
    type: str | None = None
    subtype: str | None = None
    content: Raw = NO_JSON  # of a system row
    uuid: str | None = None
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    effort: str | Count | None = None
    permission_mode: str | None = None
    origin: Origin | None = None
    prompt_source: str | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    entrypoint: str | None = None
    cwd: str | None = None
    session_id: str | None = None
    version: str | None = None
    forked_from: Raw = NO_JSON
    request_session_id: str | None = None
    # Of the api-request rows:
    id: str | None = None
    shape_hash: str | None = None
    shape: Raw = NO_JSON
    params: Raw = NO_JSON
    thread: Tagged | None = None
    base: str | None = None
    keep: Count | None = None
    tail: list[str] | None = None
    # Of the rows that name a session:
    custom_title: str | None = None
    agent_name: str | None = None


DECODER = RowDecoder(
    Row,
    is_row=lambda found: "type" in found and not _ROW_KEYS.isdisjoint(found),
    is_billed=lambda record, path: (
        bool(_BILLED.fullmatch(path)) and record.get("type") == "assistant"
    ),
)


def user_events(row: Row) -> int:
    content = row.message.content if row.message else None
    if isinstance(content, list):
        for block in content:
            if block.type == "tool_result":
                return Preceding.TOOL_RESULT | (
                    Preceding.IMAGE if _IMAGE.match(block.content) else 0
                )
        image = Preceding.IMAGE * any(block.type == "image" for block in content)
        text = msgspec.json.decode(_opening(bytes(content[0].text))) if content else None
        return _said_events(row, text) | image
    return _said_events(row, content)


def _said_events(row: Row, content: object) -> int:
    if row.is_compact_summary:
        return Preceding.OTHER_INPUT | Preceding.COMPACTION
    is_typed = row.origin and row.origin.kind == "human"
    if not is_typed and isinstance(content, str) and _BEAT_NOTICE.match(content):
        return Preceding.OTHER_INPUT | Preceding.BEAT
    if row.origin and row.origin.kind:
        return Preceding.PROMPT if row.origin.kind == "human" else Preceding.OTHER_INPUT
    if isinstance(content, str) and content.startswith(_ANY_OPENING):
        return Preceding.OTHER_INPUT | _opening_events(content)
    if row.is_meta or row.is_sidechain or row.prompt_source == "system":
        return Preceding.OTHER_INPUT
    return Preceding.PROMPT


def system_events(row: Row) -> int:
    if row.subtype == "local_command":
        return _opening_events(bytes(row.content)[1:100].decode(errors="replace"))
    return SYSTEM_EVENTS.get(row.subtype, 0)


def _opening_events(text: str) -> int:
    return next((events for opening, events in _OPENINGS.items() if text.startswith(opening)), 0)


def attachment_events(detail: Detail) -> int:
    if detail.hook_event == "SessionStart":
        return Preceding.RESUME
    if detail.type == "hook_additional_context" and detail.hook_event == "UserPromptSubmit":
        # A typed beat looks like a person's prompt, but for the context that its hook adds.
        return Preceding.TYPED_BEAT if _BEAT_CONTEXT in bytes(detail.content) else 0
    return _ATTACHMENT_EVENTS.get(detail.type, 0)


def added_size(detail: Detail) -> int:
    """The size of the text that a hook gave the model. Only a prompt hook's stdout counts."""
    is_output = detail.type == "hook_success" and detail.hook_event == "UserPromptSubmit"
    is_added = is_output or detail.type == "hook_additional_context"
    return len(detail.content) if is_added and len(detail.content) > len(b"null") else 0


class _MemoryFile(Struct):
    path: str
    content: Raw


class _Callee(Struct):
    skill: str = ""
    subagent_type: str = ""


def listed_sizes(detail: Detail) -> dict[str, int]:
    """The size of each thing in a listing, by name. A skill's is that of its description."""
    decode = msgspec.json.decode
    try:
        if detail.type == "instructions":
            files = decode(detail.files, type=list[_MemoryFile])
            return {file.path: len(file.content) for file in files}
        if detail.type == "skill_listing":
            names = decode(detail.names, type=set[str])
            entries = ("\n" + decode(detail.content, type=str)).split("\n- ")
            described = (entry.partition(": ") for entry in entries)
            return {name: len(text) for name, _, text in described if name in names}
        named = detail.added_types if detail.type == "agent_listing_delta" else detail.added_names
        texts = detail.added_lines if detail.added_blocks is NO_JSON else detail.added_blocks
        sizes = map(len, decode(texts, type=list[Raw]))
        return dict(zip(decode(named, type=list[str]), sizes, strict=True))
    except (msgspec.DecodeError, ValueError):  # older clients log less
        return {}


def callee(block: Block) -> str:
    """The name of the skill or the agent that a tool call asks for."""
    try:
        called = msgspec.json.decode(block.input, type=_Callee)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return ""
    return called.skill.removeprefix("/") or called.subagent_type


def _opening(text: bytes) -> bytes:
    """Repairs a text block's encoding, which the decoder did not check as it skipped the block."""
    return text.decode(errors="replace").encode() if text.startswith(b'"') else b"null"


class Naming(Struct, array_like=True, gc=False):
    """Tells the name that a user gave a session from a title that was made of its conversation.

    The client logs both as `custom-title` rows. Only the rows around one show where it came from.
    """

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
