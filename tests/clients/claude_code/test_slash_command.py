import json
import shutil
import subprocess
from importlib.resources import files

import pytest

NODE = shutil.which("node")


@pytest.mark.skipif(not NODE, reason="needs node")
@pytest.mark.parametrize("typed", ["help", "--help", "nonsense"])
def test_help_explains_every_subcommand_without_starting_python(tmp_path, typed):
    hooks = shutil.copytree(files("warmline.clients.claude_code") / "mod/hooks", tmp_path / "hooks")
    (hooks / "package.json").write_text('{"type": "module"}')
    (hooks / "launch.js").write_text("export default {}")
    script = f"""import {{ runCommand }} from "./command.js"
        console.log(await runCommand(null, {{ args: {json.dumps(typed)} }}))"""

    printed = subprocess.check_output([NODE, "--input-type=module", "-e", script], cwd=hooks)

    for subcommand in ("hold", "compact", "pause", "resume", "log", "off", "audit", "doctor"):
        assert f"/warmline {subcommand} " in printed.decode()
    assert max(map(len, printed.decode().splitlines())) <= 60  # what 80 columns leave
