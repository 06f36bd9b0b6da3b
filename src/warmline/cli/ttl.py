"""The process that the mod starts with a session: a report on stdin, a choice of TTL on stdout."""

import os
import sys
import time

import msgspec

from warmline.routes.plugin.messages import ModReport
from warmline.routes.plugin.mod import owner_of, ttl_for
from warmline.store.database import reading


def main() -> None:
    report = msgspec.json.decode(sys.stdin.buffer.read(), type=ModReport)
    with reading() as db:
        choice = ttl_for(db, report, owner_of(report, os.getppid()), time.time())
    sys.stdout.buffer.write(msgspec.json.encode(choice))


if __name__ == "__main__":
    main()
