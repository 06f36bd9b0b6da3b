"""One context has one price on every screen, and that is what a cold return is billed extra."""

import json
import re
import time

import pytest

from tests.support.command import warmline
from tests.support.histories import config
from tests.support.mod import Mod
from tests.support.setups import Work
from warmline.analysis.log import read_dashboard
from warmline.clients.claude_code.transcripts.parser import read_tail
from warmline.core.request import Usage
from warmline.providers.registry import PriceBook
from warmline.views.dashboard import frame


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_every_screen_gives_the_same_price(ttl):
    work = Work(at=time.time() - 20, ttl=ttl).turn()
    work.save(config())
    [transcript] = config().glob("projects/*/*.jsonl")
    last = read_tail(transcript).requests[-1]
    size, model = last.prefix_tokens, last.model
    clients_size = size + 3000  # the client counts the last reply too
    mod = Mod(work.session, now=last.start, cache={"model": model, "tokens": clients_size})
    orders = mod.request(written=size, ttl=ttl, model=model, output=3000)

    def status_line(session, tokens):
        cache = {
            "ttl": ttl,
            "expires_at": last.start + last.ttl_s,
            "recache_tokens_if_cold": tokens,
        }
        given = {"session_id": session, "model": {"id": model}, "prompt_cache": cache}
        return warmline("statusline", input=json.dumps(given)).stdout

    screens = {
        "status": warmline("status").stdout,
        "top": " ".join(line.plain for line in frame(read_dashboard(mod.now), 0, 0, 80, 24).lines),
        "hold": warmline("hold", "2h", "--all").stdout,
        "bare hold": warmline("hold").stderr,
        "status line": status_line(work.session, clients_size),
        "status line without the plugin": status_line("other", size),
        "doctor": warmline("doctor", "--before", "model").stdout,
        "cold send": orders.cold_warning.text,
    }
    mod.now += 4000
    [screens["miss"]] = mod.request(written=size, ttl=ttl, model=model).notices

    price = PriceBook().price(model)
    cold = Usage(0, 0, *price.rules.split_writes(size, last.ttl_s))
    billed = f"{price.cost_usd(cold) - price.cost_usd(Usage(cache_read=size)):.2f}"
    shown = {
        name: re.search(r"\$([\d.]+) (extra|if cold|to rewrite)", " ".join(text.split()))[1]
        for name, text in screens.items()
    }
    assert shown == dict.fromkeys(screens, billed)
