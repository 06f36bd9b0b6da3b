"""Edits the settings file, keeping its comments and never saving an invalid one."""

import re

import tomlkit
from tomlkit.exceptions import TOMLKitError

from warmline.store.controls import announce_change
from warmline.store.paths import write_private
from warmline.store.setting_keys import KEYS, check_key, typed_value
from warmline.store.settings import parse_settings, read_settings_text, settings_path

_HEADER = """\
# warmline's settings. Edit them here or with `warmline config`; sessions pick them up at once.
# A commented line shows the default. "off" means no limit.
"""
_PRICES = """
# Prices for models that warmline does not know, or prices differently from your endpoint:
# another model's name, or dollars per million tokens.
# [prices]
# "my-gateway-model" = "claude-opus-5-6"
# "my-model" = {input = 4, output = 20, cache_read = 0.2, cache_write_5m = 5, cache_write_1h = 8}
"""


def template() -> str:
    return _HEADER + "".join(f"\n# {KEYS[key].meaning}\n{_default(key)}" for key in KEYS) + _PRICES


def create_settings() -> None:
    if not settings_path().exists():
        write_private(settings_path(), template().encode())


def set_setting(key: str, typed: str) -> None:
    check_key(key)
    value = typed_value(key, typed.strip())
    if isinstance(value, dict):  # a plain dict would become a section, and take in later keys
        value = tomlkit.value(typed.strip())
    document = _document()
    if model := key.partition(".")[2]:
        document.setdefault("prices", tomlkit.table())[model] = value
    else:
        document = _uncommented(document, key)
        document[key] = value
    _save(document.as_string())


def unset_setting(key: str) -> None:
    document = _document()
    if key in document:  # unchecked, so that a mistyped key can be removed
        del document[key]
    else:
        check_key(key)
        document.get("prices", {}).pop(key.partition(".")[2], None)
    text = document.as_string()
    if key in KEYS:
        comment = re.escape(f"# {KEYS[key].meaning}\n")
        text = re.sub(f"{comment}(?!# {key} )", lambda match: match[0] + _default(key), text)
    _save(text)


def _default(key: str) -> str:
    return f"# {tomlkit.dumps({key: KEYS[key].default})}"


def _uncommented(document: tomlkit.TOMLDocument, key: str) -> tomlkit.TOMLDocument:
    """Uncomment a key's default, so that the new value stays under its explanation."""
    if key in document or key not in KEYS:
        return document
    edited = tomlkit.parse(document.as_string().replace(_default(key), _default(key)[2:], 1))
    return edited if key in edited else document


def _document() -> tomlkit.TOMLDocument:
    text = read_settings_text() or template()
    try:
        return tomlkit.parse(text)
    except TOMLKitError:
        parse_settings(text)  # raises the message that names the line and the fix
        raise


def _save(text: str) -> None:
    parse_settings(text)
    write_private(settings_path().resolve(), text.encode())
    announce_change()
