"""Write the table of keys in docs/settings.md from the definitions that the program uses."""

import json
import re
from pathlib import Path

from warmline.store.settings import KEYS

PAGE = Path(__file__).parents[1] / "docs/settings.md"


def render() -> str:
    rows = [f"| `{name}` | `{json.dumps(k.default)}` | {k.meaning} |\n" for name, k in KEYS.items()]
    table = "| Key | Default | Meaning |\n|---|---|---|\n" + "".join(rows)
    page = PAGE.read_text(encoding="utf-8")
    return re.sub(r"(?s)(<!-- keys.*?-->\n).*(?=<!-- end of keys)", lambda m: m[1] + table, page)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
