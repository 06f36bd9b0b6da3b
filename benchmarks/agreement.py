"""How often the causes inferred with the server's labels hidden agree with those labels.

python -m benchmarks.agreement ~/.claude/projects
"""

import sys
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from warmline.clients.registry import open_history
from warmline.core.collapse import SERVER_LABELS, Cause
from warmline.providers.registry import diagnose

# Not proof of expiry, but it is what the server says of a request that it has forgotten.
TRUTHS = {**SERVER_LABELS, "previous_message_not_found": Cause.EXPIRED}


def main():
    pairs = Counter()
    with open_history([Path(each) for each in sys.argv[1:]], indexed=False) as history:
        shortfalls = [shortfall for digest in history.digests() for shortfall in digest.shortfalls]
    for shortfall in shortfalls:
        if (label := shortfall.request.miss_reason) in TRUTHS:
            unlabelled = replace(shortfall.request, miss_reason=None)
            why = diagnose(replace(shortfall, request=unlabelled))
            kind = "likely" if why.likely_cause else "stated"
            pairs[kind, label, why.likely_cause or why.cause] += 1
    print(f"{len(shortfalls)} collapses, {pairs.total()} with a label that names a cause")
    for (kind, label, cause), count in sorted(pairs.items()):
        verdict = "agrees" if TRUTHS[label] is cause else "differs"
        print(f"{count:5}  {kind:7}{cause:19}{verdict:8} server: {label}")


if __name__ == "__main__":
    main()
