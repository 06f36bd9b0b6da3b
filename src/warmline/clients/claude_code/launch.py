"""What a client was launched with: the flags, variables and files that shape its requests.

A beat from outside the session must repeat all three, or it would miss the cache.

A variable is recorded only if it is known to be harmless. Any other is sealed: a salted digest
shows whether the sender has the same one, so that one endpoint's key is never sent to another.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from warmline.clients.claude_code.program import Version
from warmline.errors import WarmlineError
from warmline.store.controls import file_stamp
from warmline.store.enrolments import Enrolled, Environment

_RELEVANT = re.compile(
    r"(ANTHROPIC|CLAUDE|ENABLE|DISABLE|MCP|AWS|VERTEX|CLOUD_ML|FORCE_PROMPT|MAX)_\w+"
    r"|GOOGLE_APPLICATION_CREDENTIALS|(?i:(https?|no)_proxy)|PATH|SHELL|HOME|TZ"
)
# A client gives these to its children. They describe that session, and not the one being started.
_INHERITED = re.compile(
    r"CLAUDECODE|CLAUDE_(PID|EFFORT|PROJECT_DIR|ENV_FILE|PLUGIN_(ROOT|DATA))"
    r"|CLAUDE_CODE_((MESSAGING|CHILD|SESSION|STARTER|PERSONS)_\w+|SSE_PORT)"
)
_PLAIN_NAME = re.compile(
    r"PATH|SHELL|HOME|TZ|(?i:no_proxy)|\w+_(MODEL|REGION|PROFILE|PROJECT_ID|DIR|TTL|LEVEL|BETAS)"
    r"|CLAUDE_CODE_ENTRYPOINT|ENABLE_TOOL_SEARCH"
)
_SECRET_NAME = re.compile(r"KEY|TOKEN(?!S)|SECRET|PASS|CREDENTIAL|AUTH|HEADER")
# A switch, a small number, or an address with no user, query or long path in it.
_PLAIN_VALUE = re.compile(r"(?i:true|false|\d{0,7})|https?://[\w.-]+(:\d+)?(/[a-z]{0,12}\d?)*")

# From this version, a resume replays the recorded system prompt, and appends any changes to
# instructions, skills and deferred tools. Earlier clients are assumed to rebuild the prefix.
FIRST_THAT_APPENDS = (2, 1, 328)
_KEYED_SETTINGS = (
    *("model", "effortLevel", "alwaysThinkingEnabled", "showThinkingSummaries", "fastMode"),
    *("agent", "env", "apiKeyHelper", "promptCacheTtl", "advisorModel", "enabledPlugins"),
)
_PROMPT_FILE_FLAGS = ("--system-prompt-file", "--append-system-prompt-file")


def _flags(names: str) -> frozenset[str]:
    return frozenset(name if name[0] == "-" else f"--{name}" for name in names.split())


# As of 2.1.358. Only a flag's arity tells its value from the prompt, which is never recorded.
_SWITCHES = _flags("""
    -p print -c continue allow-account-switch allow-dangerously-skip-permissions bare brief chrome
    dangerously-skip-permissions disable-slash-commands exclude-dynamic-system-prompt-sections
    fork-session forward-subagent-text ide include-hook-events include-partial-messages no-chrome
    no-session-persistence replay-user-messages restricted safe-mode strict-mcp-config verbose""")
_ONE_VALUE = _flags("""
    agent agents append-system-prompt append-system-prompt-file autocompact debug-file effort
    fallback-model input-format json-schema max-budget-usd max-thinking-tokens max-turns model -n
    name output-format permission-mode permission-prompt-tool permission-prompts plugin-dir
    plugin-url session-id setting-sources settings system-prompt system-prompt-file
    system-prompt-snapshot thinking thinking-display""")
_OPTIONAL_VALUE = _flags("-r resume -d debug prompt-suggestions -w worktree")
_MANY_VALUES = _flags("""
    add-dir allowedTools allowed-tools betas disallowedTools disallowed-tools file mcp-config
    tools""")
# These flags apply to a single run and do not affect the prompt prefix.
_NOT_REPEATED = _flags("""
    -p print -r resume session-id fork-session -d debug debug-file file fallback-model -n name
    forward-subagent-text include-hook-events include-partial-messages input-format output-format
    max-budget-usd max-turns permission-prompts prompt-suggestions replay-user-messages verbose
    -c continue -w worktree tmux resume-session-at rewind-files""")


class Flag(NamedTuple):
    name: str
    values: list[str]


def parse_flags(args: list[str]) -> list[Flag]:
    flags, rest = [], args[::-1]
    while rest and (word := rest.pop()) != "--":
        if not word.startswith("-"):
            continue  # the prompt
        name, has_value, value = word.partition("=")
        if not re.fullmatch(r"-\w|--\w[\w-]*", name):
            raise WarmlineError("Write flags apart, and put -- before a prompt that starts with -.")
        values = [value] if has_value else []
        if name in _ONE_VALUE | _MANY_VALUES and not values and rest:
            values.append(rest.pop())
        while rest and not rest[-1].startswith("-") and not has_value and name not in _SWITCHES:
            if name in _MANY_VALUES or (name in _OPTIONAL_VALUE and not values):
                values.append(rest.pop())
            elif name in _ONE_VALUE | _OPTIONAL_VALUE:
                break
            else:
                raise WarmlineError(
                    f"The word after {name} could be its value or the prompt. Write "
                    f"{name}=VALUE, or put the prompt first."
                )
        flags.append(Flag(name, values))
    return flags


def values_of(flags: list[Flag], *names: str) -> list[str]:
    return [value for flag in flags if flag.name in names for value in flag.values]


def has_flag(flags: list[Flag], *names: str) -> bool:
    return any(flag.name in names for flag in flags)


def repeated(flags: list[Flag], but: tuple[str, ...] = ()) -> list[str]:
    """Returns the flags that a beat must repeat, as `--name=value` arguments."""
    return [
        word
        for name, values in flags
        if name not in _NOT_REPEATED and name not in but
        for word in ([f"{name}={value}" for value in values] or [name])
    ]


def record(environ: Mapping[str, str]) -> Environment:
    relevant = {name: value for name, value in environ.items() if _is_relevant(name)}
    salt = os.urandom(16).hex()
    plain = {name: value for name, value in relevant.items() if _is_plain(name, value)}
    sealed = {name: _seal(value, salt) for name, value in relevant.items() if name not in plain}
    return Environment(plain, sealed, salt)


def restore(recorded: Environment) -> dict[str, str]:
    """Returns this process's environment, with the recorded request variables restored."""
    differing = [
        name
        for name, seal in recorded.sealed.items()
        if name not in os.environ or _seal(os.environ[name], recorded.salt) != seal
    ]
    if differing:
        raise WarmlineError(
            f"this process lacks the session's own {', '.join(differing)}; start `warmline watch` "
            "in the same environment"
        )
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in recorded.sealed or not (_RELEVANT.fullmatch(name) or _INHERITED.fullmatch(name))
    }
    return kept | recorded.plain


def config_folder(recorded: Environment) -> Path:
    home = Path(recorded.plain.get("HOME") or Path.home())
    return Path(recorded.plain.get("CLAUDE_CONFIG_DIR") or home / ".claude")


def holds_secret(words: list[str]) -> bool:
    """Whether a command line seems to contain a secret, and so must not be stored."""
    named = rf"(?i:[\w-]*({_SECRET_NAME.pattern})[\w-]*)"
    secret = rf"\bsk-[\w-]{{16}}|://[^/\s]*:[^/\s]*@|{named}(=|\"\s*:)|^--?{named}$"
    return any(re.search(secret, word) for word in words)


def _is_relevant(name: str) -> bool:
    return bool(_RELEVANT.fullmatch(name)) and not _INHERITED.fullmatch(name)


def _is_plain(name: str, value: str) -> bool:
    if _SECRET_NAME.search(name):
        return value in ("", "0", "1")
    return bool(_PLAIN_NAME.fullmatch(name) or _PLAIN_VALUE.fullmatch(value))


def _seal(value: str, salt: str) -> str:
    """A salted digest, long enough to tell two values apart but too short to confirm a guess."""
    return hashlib.blake2s(os.fsencode(value), digest_size=3, key=salt.encode()).hexdigest()


class PrefixSource(NamedTuple):
    name: str
    paths: list[Path]
    content: object
    counts: bool  # whether a change to this source changes the prefix


def digests(launch: Enrolled) -> dict[str, str]:
    return {source.name: _digest(source.content) for source in _sources(launch, ())}


def changed(launch: Enrolled, before: dict[str, str], version: Version | None) -> list[str]:
    """Names the prefix sources changed since the launch. With no version, every source counts."""
    sources = list(_sources(launch, version or ()))
    differing = [s.name for s in sources if s.counts and _digest(s.content) != before.get(s.name)]
    removed = before.keys() - {source.name for source in sources}
    return differing + sorted(removed if _rebuilds(launch, version or ()) else ())


def written_since(launch: Enrolled, at: float, version: Version) -> list[str]:
    """Names the prefix sources modified after `at`, for a launch that recorded no digests."""
    return [
        source.name
        for source in _sources(launch, version)
        if source.counts and any(p.exists() and p.stat().st_mtime > at for p in source.paths)
    ]


def _rebuilds(launch: Enrolled, version: Version) -> bool:
    flags = parse_flags(launch.command[1:])
    is_live = values_of(flags, "--system-prompt-snapshot") == ["off"] or has_flag(flags, "--bare")
    return is_live or version < FIRST_THAT_APPENDS


def _sources(launch: Enrolled, version: Version) -> Iterator[PrefixSource]:
    folder, config = Path(launch.folder), config_folder(launch.environment)
    flags, variables = parse_flags(launch.command[1:]), launch.environment.plain
    program = Path(os.path.realpath(launch.command[0]))
    yield PrefixSource("Claude Code itself", [program], [str(program), file_stamp(program)], True)

    files = [config / "settings.json", *sorted(folder.glob(".claude/settings*.json"))]
    files += [folder / value for value in values_of(flags, "--settings") if value[:1] != "{"]
    settings = {path: _json(path) for path in files}
    yield from _settings(settings)

    state = _json((config if "CLAUDE_CONFIG_DIR" in variables else config.parent) / ".claude.json")
    login = [_part(state, "oauthAccount").get(key) for key in ("accountUuid", "organizationUuid")]
    yield PrefixSource("the login", [], login, True)

    lists = [folder / name for name in (".mcp.json", *values_of(flags, "--mcp-config"))]
    holders = [state, _part(_part(state, "projects"), launch.folder), *map(_json, lists)]
    servers = [_part(holder, "mcpServers") for holder in holders]
    searches = [variables, *(_part(each, "env") for each in settings.values())]
    defers = all(str(e.get("ENABLE_TOOL_SEARCH")).lower() not in ("false", "0") for e in searches)
    is_deferred = defers and version >= FIRST_THAT_APPENDS and "alwaysLoad" not in str(servers)
    yield PrefixSource("the MCP servers", lists, servers, not is_deferred)

    prompts = [folder / value for value in values_of(flags, *_PROMPT_FILE_FLAGS)]
    rebuilds = _rebuilds(launch, version)
    for path in filter(os.path.isfile, [*prompts, *_instructions(config, folder)]):
        yield PrefixSource(str(path), [path], path.read_bytes(), rebuilds)


def _settings(files: dict[Path, dict[str, Any]]) -> Iterator[PrefixSource]:
    for key in _KEYED_SETTINGS:
        values = {path: content[key] for path, content in files.items() if key in content}
        yield PrefixSource(f"the setting {key}", list(values), list(values.values()), True)
    # A rule with an argument, such as Bash(rm *), leaves the tool in the list.
    denied = [
        (path, str(rule))
        for path, content in files.items()
        for rule in _part(content, "permissions").get("deny") or ()
        if "(" not in str(rule)
    ]
    yield PrefixSource(
        "the denied tools", [p for p, _ in denied], sorted(r for _, r in denied), True
    )


def _instructions(config: Path, folder: Path) -> Iterator[Path]:
    yield folder / "CLAUDE.local.md"
    yield from (parent / "CLAUDE.md" for parent in (folder, *folder.parents))
    for root in (config, folder / ".claude"):
        for pattern in ("CLAUDE.md", "skills/*/SKILL.md", "agents/*.md", "rules/*.md"):
            yield from root.glob(pattern)


def _json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _part(content: dict[str, Any], key: str) -> dict[str, Any]:
    part = content.get(key)
    return part if isinstance(part, dict) else {}


def _digest(content: object) -> str:
    """A digest that shows a change, but is too short to confirm a guess at a secret setting."""
    data = content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode()
    return hashlib.blake2s(data, digest_size=4).hexdigest()
