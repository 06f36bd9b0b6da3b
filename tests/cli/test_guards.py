"""What the commands that read a history refuse to do, or to pass."""

import os

import pytest

from tests.support.command import warmline
from tests.support.histories import config, expired, warm

WRITERS = [("export", "--trace"), ("export", "--csv"), ("report",)]


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize("way", ["by name", "through a link", "as the history to read"])
def test_no_output_replaces_a_transcript(command, way, tmp_path):
    transcript = warm().save(config())
    before, output, paths = transcript.read_bytes(), tmp_path / "out.txt", []
    if way == "by name":
        output = transcript
    elif way == "through a link":
        output.symlink_to(transcript)
    else:
        paths = [transcript := transcript.rename(output)]
    result = warmline(*command, *paths, "-o", output)
    assert (result.exit_code, transcript.read_bytes()) == (2, before)
    assert "is a transcript" in result.stderr


@pytest.mark.parametrize("command", [*WRITERS, ("backtest",), ("audit",)])
def test_a_period_that_ends_before_it_starts_is_refused(command):
    result = warmline(*command, "--since", "1d", "--until", "2d")
    assert (result.exit_code, "not before" in result.stderr) == (2, True)


def test_the_gate_fails_on_a_transcript_that_it_cannot_read():
    warm().save(config()).with_name("lost.jsonl").symlink_to("nowhere")
    result = warmline("audit", "--fail-over", "99")
    assert (result.exit_code, "cannot be read" in result.stderr) == (1, True)


def test_the_gate_fails_on_a_damaged_line_unless_it_is_out_of_scope():
    warm(1).save(config())
    script = expired(2, cwd="/code/old", at=1_700_000_000)
    path = script.save(config())
    path.write_text(script.text().replace(":101000,", ':"many",'))
    os.utime(path, (script.at, script.at))
    result = warmline("audit", "--fail-over", "99")
    assert (result.exit_code, "may hide a collapse" in result.stderr) == (1, True)
    assert warmline("audit", "--fail-over", "0", "--project", "app").exit_code == 0
    assert warmline("audit", "--fail-over", "0", "--since", "2025-01-01").exit_code == 0
