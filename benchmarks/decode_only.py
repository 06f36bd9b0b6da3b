"""Decodes every row of the history on every core and drops it: the floor under a first audit."""

import gc
import os

from warmline.clients.claude_code.transcripts.client import CLAUDE_CODE
from warmline.clients.claude_code.transcripts.rows import DECODER
from warmline.history.client import Damage
from warmline.history.files import default_places, find_files
from warmline.history.lines import blocks


def decode(files):
    for file in files:
        with open(file.path, "rb", buffering=0) as opened:
            for block in blocks(opened):
                DECODER.decode(block, Damage())


def main():
    gc.disable()
    files = sorted(
        find_files([CLAUDE_CODE], default_places(CLAUDE_CODE), []), key=lambda file: -file.size
    )
    cores = os.cpu_count()
    for core in range(cores):
        if not os.fork():
            decode(files[core::cores])
            os._exit(0)
    for _ in range(cores):
        if os.wait()[1]:
            raise SystemExit("A worker failed.")


if __name__ == "__main__":
    main()
