"""Renders a template as one offline HTML page, in which every value stays text.

A page extends `templates/shell.html`, and takes its charts and tables from `templates/parts.html`.
"""

import re
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from typing import Any

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from warmline import __version__
from warmline.views.terminal import local_time, plain
from warmline.wording.quantities import count, dollars, duration, tokens

# Chart.js is dist/chart.umd.min.js of its npm package, less the line that names a source map.
SCRIPTS = ("vendor/chart.umd.min.js", "amounts.js", "charts.js", "tables.js")


def render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: _printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "code": _with_code,
        "counted": count,
        "data": _as_data,
        "dollars": lambda usd: dollars(usd).replace("-", "−"),
        "duration": duration,
        "number": "{:,}".format,
        "share": lambda share: f"{share or 0:.1%}",
        "time": local_time,
        "tokens": tokens,
    }
    script = "\n".join([f"/* {_static('vendor/LICENSE.md')}*/", *map(_static, SCRIPTS)])
    return environment.get_template(template).render(
        values,
        version=__version__,
        style=Markup(_static("page.css")),
        script=Markup(script),
        # The page's security policy lets the browser run this script and no other.
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")


def _printable(value: Any) -> Any:
    """Replaces the control and direction characters in a text, or in all the texts of some data."""
    if type(value) is str:
        return value if value.isprintable() else plain(value).plain
    if isinstance(value, list | tuple):
        return list(map(_printable, value))
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    return value


def _as_data(value: object) -> Markup:
    """A JSON element for the page's script. It has no "<", so no text can close the element."""
    text = msgspec.json.encode(_printable(msgspec.to_builtins(value))).decode()
    return Markup('<script type="application/json">%s</script>') % Markup(
        text.replace("<", r"\u003c")
    )


def _with_code(sentence: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(_printable(sentence)))))
