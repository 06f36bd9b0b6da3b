"""Writes the parts of the manual that come from the code. tests/test_docs.py fails on a stale one.

A part stands between `<!-- generated: NAME -->` and `<!-- end of generated -->`.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args, get_origin

import click
from msgspec import Struct, structs

from warmline.analysis.audit import Audit
from warmline.analysis.backtest import Backtest
from warmline.analysis.doctor import Checkup
from warmline.analysis.log import Log
from warmline.analysis.realised import TeamReport
from warmline.analysis.report import Report
from warmline.analysis.status import Status
from warmline.analysis.statusline import CacheState
from warmline.analysis.summary import Summary
from warmline.analysis.timeline import Timeline
from warmline.cli.main import cli
from warmline.clients.claude_code.doctor.edits import Forecast
from warmline.clients.claude_code.doctor.rules import RULES
from warmline.core.machine import BEAT_MOVES
from warmline.routes.enrolment import BeatResult
from warmline.routes.probe import Measurement
from warmline.store.setting_keys import KEYS

DOCS = Path(__file__).parents[1] / "docs"
CONTAINER_MARKS = {list: "[]", tuple: "[]", dict: ".*"}
# What each command prints with --json.
RESULTS = {
    "audit": Audit,
    "summary": Summary,
    "show": Timeline,
    "backtest": Backtest,
    "doctor": Checkup,
    "doctor --before": Forecast,
    "status": Status,
    "log": Log,
    "statusline": CacheState,
    "report": Report,
    "report --team": TeamReport,
    "beat": BeatResult,
    "probe": Measurement,
}


def table(heading: str, rows: Iterable[Iterable[str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows]
    rule = "|---" * len(heading.split("|"))
    return f"| {heading} |\n{rule}|\n" + "".join(f"| {line} |\n" for line in lines)


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def commands(group: click.Group = cli, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    """Every command that `--help` lists, under its whole name, such as "config set"."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if not command.hidden:
            yield prefix + name, command
            if isinstance(command, click.Group):
                yield from commands(command, f"{prefix}{name} ")


def table_of_commands() -> str:
    rows = []
    for name, command in commands():
        context = click.Context(command)
        arguments = [word for each in command.params for word in each.get_usage_pieces(context)]
        options = [
            "/".join(option.opts + option.secondary_opts)
            for option in command.params
            if isinstance(option, click.Option) and not option.hidden
        ]
        usage = " ".join([name, *arguments])
        rows.append([f"`{usage}`", command.get_short_help_str(limit=200), code(options)])
    return table("Command | Does | Options", rows)


def table_of_settings() -> str:
    rows = [[f"`{name}`", f"`{json.dumps(k.default)}`", k.meaning] for name, k in KEYS.items()]
    return table("Key | Default | Meaning", rows)


def list_of_rules() -> str:
    lines = []
    for rule in RULES:
        bounds = {"from": rule.versions.since, "before": rule.versions.before}
        versions = ", ".join(
            f"{word} {'.'.join(map(str, version))}"
            for word, version in bounds.items()
            if any(version or ())
        )
        lines.append(f"- `{rule.name}`: {rule.title}{versions and f' ({versions})'}\n")
    return "".join(lines)


def fields_of(result: type) -> dict[str, Any]:
    """Each field's name in JSON, with its type."""
    if issubclass(result, Struct):
        return {field.encode_name: field.type for field in structs.fields(result)}
    return result.__annotations__


def objects_in(kind: Any, path: str) -> Iterator[tuple[str, type]]:
    """The objects that a field can hold, each with its path."""
    container = get_origin(kind)
    if container is None and isinstance(kind, type) and issubclass(kind, Struct):
        yield path, kind
    for inner in get_args(kind):
        yield from objects_in(inner, path + CONTAINER_MARKS.get(container, ""))


def list_of_json() -> str:
    """Each result's fields, and under them the fields of each object that is new there."""
    lines, listed = [], set(RESULTS.values())
    for name, result in RESULTS.items():
        lines.append(f"- **{name}**: {code(fields_of(result))}\n")
        for field, kind in fields_of(result).items():
            for path, inner in objects_in(kind, field):
                if inner not in listed:
                    listed.add(inner)
                    lines.append(f"  - `{path}`: {code(fields_of(inner))}\n")
    return "".join(lines)


def state_diagram() -> str:
    moves = [
        f"    {old or '[*]'} --> {new or '[*]'}: {why}\n" for (old, new), why in BEAT_MOVES.items()
    ]
    return "```mermaid\nstateDiagram-v2\n" + "".join(moves) + "```\n"


PARTS = {
    "commands": table_of_commands,
    "settings": table_of_settings,
    "rules": list_of_rules,
    "json": list_of_json,
    "states": state_diagram,
}


def render(text: str) -> str:
    between_marks = r"(?s)(<!-- generated: (\w+) -->\n).*?(?=<!-- end of generated)"
    return re.sub(between_marks, lambda found: found[1] + PARTS[found[2]](), text)


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(render(page.read_text(encoding="utf-8")), encoding="utf-8")
