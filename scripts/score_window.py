"""What doctor's compaction window takes off a subscriber's bill, on a folder of traces.

    python scripts/score_window.py FOLDER

Each person's trace is written out as transcripts, and doctor offers a window or none. The bill is
that of score_whole_bill.py. A second figure asks doctor halfway, and bills only the later sessions.
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from fit_prior import read_people
from score_policy import left_out_priors
from score_whole_bill import HOUR_S, READ_PRICES, WINDOW_TOKENS, metered, person_bills

from warmline.clients.claude_code.transcripts.demo import Script, tool_call
from warmline.core.request import MAIN, Wait

MODEL = "claude-opus-5-6"


def offered_window(sessions):
    with tempfile.TemporaryDirectory() as folder:
        for number, rows in enumerate(sessions):
            transcript(number, [row.request for row in rows]).save(Path(folder))
        argv = [sys.executable, "-m", "warmline", "doctor", f"{folder}/projects", "--json"]
        scratch = dict.fromkeys(("HOME", "CLAUDE_CONFIG_DIR", "WARMLINE_HOME"), folder)
        found = json.loads(subprocess.run(argv, env=scratch, capture_output=True).stdout)
    windows = [each["window"]["after_tokens"] for each in found["findings"] if each["window"]]
    return windows[0] if windows else WINDOW_TOKENS


def transcript(number, requests):
    script = Script(number, model=MODEL)
    for request in requests:
        usage = request.usage
        script.at, script.ttl = request.start, "1h" if usage.cache_write_long else "5m"
        if request.after_compact:
            script.compact()
        script.prompt(0, isCompactSummary=request.after_compact)
        script.cached_tokens = usage.cached_tokens
        content = [tool_call("Bash")] if request.waits_on is Wait.TOOL else None
        counts = {"input_tokens": usage.input, "output_tokens": usage.output}
        script.reply(0, read=usage.cache_read, content=content, usage=counts)
    return script


def twin_bills(sessions, window):
    return [
        sum(metered(rows, HOUR_S, [], READ_PRICES[MODEL], size).bill for rows in sessions)
        for size in (window, WINDOW_TOKENS)
    ]


def person_figures(rows, prior):
    by_session = defaultdict(list)
    for row in rows:
        if row.request.thread == MAIN:
            by_session[row.request.session].append(row)
    sessions = list(by_session.values())
    half, window = len(sessions) // 2, offered_window(sessions)
    return [
        twin_bills(sessions, window),
        twin_bills(sessions[half:], offered_window(sessions[:half])),
        person_bills(rows, MODEL, prior, window)[:2],
    ]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    people = read_people(sys.argv[1])
    priors = left_out_priors(people)
    bills = np.array([person_figures(people[name], priors[name]) for name in people])
    titles = ("The window alone", "Asked halfway", 'The window and ttl = "auto"')
    for title, twins in zip(titles, bills.swapaxes(0, 1), strict=True):
        savings = np.sort(1 - twins[:, 0] / twins[:, 1])
        each = ", ".join(f"{saving:.1%}" for saving in savings if saving)
        print(f"{title}: {1 - twins[:, 0].sum() / twins[:, 1].sum():.1%} in all. People: {each}")
