"""Write the parts of the docs that come from the code: the settings' keys and a beat's states."""

import json
import re
from pathlib import Path

from warmline.core.machine import BEAT_MOVES
from warmline.store.setting_keys import KEYS

DOCS = Path(__file__).parents[1] / "docs"


def table_of_keys() -> str:
    rows = [f"| `{name}` | `{json.dumps(k.default)}` | {k.meaning} |\n" for name, k in KEYS.items()]
    return "| Key | Default | Meaning |\n|---|---|---|\n" + "".join(rows)


def state_diagram() -> str:
    moves = [
        f"    {old or '[*]'} --> {new or '[*]'}: {why}\n" for (old, new), why in BEAT_MOVES.items()
    ]
    return "```mermaid\nstateDiagram-v2\n" + "".join(moves) + "```\n"


PARTS = {DOCS / "settings.md": table_of_keys, DOCS / "architecture.md": state_diagram}


def render(page: Path) -> str:
    between_marks = r"(?s)(<!-- generated.*?-->\n).*(?=<!-- end of generated)"
    return re.sub(between_marks, lambda m: m[1] + PARTS[page](), page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in PARTS:
        page.write_text(render(page), encoding="utf-8")
