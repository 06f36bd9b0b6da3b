"""The notes that the mod keeps while Python cannot take them."""

import json
import shutil
import subprocess
from importlib.resources import files

import pytest

NODE = shutil.which("node")
# Takes the notes of the kinds on stdin, then prints those of the report that Python would get.
SCRIPT = """
import { readFileSync } from "node:fs"
import { note, retryNow } from "./relay.js"

const giving = (value) => async () => value
const ignore = () => {}
const $ = {
  clock: { after: () => ({ cancel: ignore }) },
  config: { list: giving([]) },
  env: { get: giving() },
  fs: { read: giving("{}") },
  prompt: { read: giving() },
  session: { id: giving("s"), root: giving("/"), model: giving("m"), usage: giving({}) },
  ui: { status: ignore },
  process: {
    run: async (argv, { stdin }) => {
      console.log(JSON.stringify(JSON.parse(stdin).events))
      return { exitCode: 0, stdout: '{"beats": [], "notices": []}' }
    },
  },
}
for (const kind of JSON.parse(readFileSync(0))) note($, { kind }, 0)
await retryNow($)
"""


@pytest.mark.skipif(not NODE, reason="needs node")
@pytest.mark.parametrize(
    ("kinds", "kept"),
    [
        (["request"] * 2000, [*range(1, 2001)]),
        (["answer", "request", "answer", *["request"] * 2007], [1, 3, *range(13, 2011)]),
        (["answer"] * 2002, [*range(3, 2003)]),
    ],
    ids=["full", "answers stay", "answers alone"],
)
def test_a_full_queue_drops_its_oldest_notes_and_answers_last(tmp_path, kinds, kept):
    hooks = shutil.copytree(files("warmline.clients.claude_code") / "mod/hooks", tmp_path / "hooks")
    (hooks / "package.json").write_text('{"type": "module"}')
    (hooks / "launch.js").write_text("export default { watch: [] }")

    printed = subprocess.check_output(
        [NODE, "--input-type=module", "-e", SCRIPT], cwd=hooks, input=json.dumps(kinds).encode()
    )

    assert [note["number"] for note in json.loads(printed)] == kept
