"""The report as a real browser shows it."""

import re
import time
from itertools import combinations

import pytest
from msgspec.structs import replace

from tests.support.browser import CHROMIUM, chromium
from tests.support.command import warmline, warmline_json
from tests.support.reports import HOSTILE, beaten_session, named_session, other_agents, save
from warmline.analysis.report import report
from warmline.clients.claude_code.transcripts.demo import Script
from warmline.clients.registry import open_history
from warmline.history.reader import Scope
from warmline.store.settings import load_settings
from warmline.views.report.page import render_page
from warmline.views.terminal import local_time
from warmline.wording.quantities import dollars

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")

DAY = 86_400
DESKTOP, TABLET, PHONE, SMALL_PHONE = 1366, 900, 390, 320
OPEN_ALL = """Promise.all([...document.querySelectorAll('details:not([open])')].map(each =>
    new Promise(opened => { each.addEventListener('toggle', opened); each.open = true })))"""
both_sizes = pytest.mark.parametrize("width", [DESKTOP, PHONE])


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(tmp_path):
    def written(*words):
        path = tmp_path / "report.html"
        assert warmline("report", "--output", path, *words).exit_code == 0
        return path

    return written


def full_history():
    beaten_session()
    other_agents()
    named_session(1)
    named_session(2, name="a_very_long_name" * 12)


def unpriced_history():
    save(Script(model="local-70b").prompt().reply(50_000).prompt().reply().prompt().reply(read=0))


def healthy_history():
    save(Script().prompt().reply(50_000))


def expiry(seed, days_ago=1, tokens=50_000, **options):
    noon = time.mktime((*time.localtime()[:3], 12, 0, 0, 0, 0, -1))
    script = Script(seed, at=noon - days_ago * DAY, **options).prompt().reply(tokens)
    return save(script.prompt(5000).reply(read=0))


def drawn(browser, part):
    """The bars in sight on a chart: each one's series, and the box in which it was painted."""
    return browser.evaluate(
        f"""(() => {{
          const {{ chart, data }} = document.querySelector('{part} .chart').barChart
          const {{ min, max }} = chart.scales.x
          return data.series.flatMap((series, n) => chart.getDatasetMeta(n).data
            .filter((_, at) => at >= min && at <= max && chart.data.datasets[n].data[at])
            .map(bar => ({{
              series: series.name, left: bar.x - bar.width / 2, right: bar.x + bar.width / 2,
              top: Math.min(bar.y, bar.base), bottom: Math.max(bar.y, bar.base),
              paint: chart.ctx.getImageData(bar.x, (bar.y + bar.base) / 2, 1, 1).data[3],
            }})))
        }})()"""
    )


def series_drawn(browser, part):
    return [bar["series"] for bar in drawn(browser, part) if bar["paint"]]


def tip(browser, part):
    return " ".join(browser.texts(f"{part} .tip:not([hidden])")[0].split())


def column(browser, part, number):
    return browser.texts(f"{part} td:nth-child({number})")


@pytest.mark.parametrize(
    ("history", "says"),
    [
        (full_history, "Cache waste was $"),
        (unpriced_history, "Cache waste was 51k tokens"),
        (healthy_history, "No cache waste was found"),
        (lambda: None, "No requests were found"),
    ],
)
def test_it_loads_cleanly_offline_and_fits(browser, page, history, says):
    history()
    path = page()
    for width, scheme in ((DESKTOP, "light"), (TABLET, "light"), (SMALL_PHONE, "dark")):
        browser.open(path, width, scheme).evaluate(OPEN_ALL)

        assert says in browser.texts("h1")[0]
        assert browser.console == []
        assert browser.requests == [path.as_uri()]
        assert browser.evaluate("document.documentElement.scrollWidth") == width


def test_the_browser_would_notice_a_request_or_an_error(browser, tmp_path):
    path = tmp_path / "faulty.html"
    path.write_text("<img src=missing.png><script>throw 1</script>")
    browser.open(path)
    assert len(browser.requests) == 2
    assert browser.console


def test_a_laptop_s_first_screen_has_the_cause_the_action_and_a_chart_with_a_legend(browser, page):
    height = 640  # what a browser's own bars leave of 768
    browser.open(page("--demo"), DESKTOP, height=height)
    leading = warmline_json("audit", "--demo")["causes"][0]["cause"].replace("_", " ")

    for part in ("#most-waste", "#first-step", "#waste .legend", "#waste canvas"):
        assert 0 < browser.box(part)["top"] < browser.box(part)["bottom"] < height
    assert browser.texts("#agents h4 span")[0].lower() == leading
    assert set(browser.texts("#waste .legend bdi")) == set(series_drawn(browser, "#waste"))


def test_it_has_every_section_in_plain_words(browser, page):
    full_history()
    browser.open(page()).evaluate(OPEN_ALL)

    assert browser.texts("main h2") == [
        "What to do",
        "Each agent's waste",
        "What warmline saved",
        "Projects",
        "Sessions",
        "Inside the sessions",
    ]
    jargon = r"\b(thread|route|ledger|rebuild|tidy|clairvoyant|PAI|robot)"
    assert not re.findall(jargon, browser.texts("body")[0])


@both_sizes
def test_what_beats_saved_is_in_the_headline_and_on_two_charts(browser, page, width):
    beaten_session()
    totals = warmline_json("log")["totals"]
    net, saved = dollars(totals["net_usd"]), dollars(totals["saved_usd"])
    browser.open(page(), width)

    assert browser.texts(".figures .gain") == browser.texts("#savings .gain") == [net]
    assert series_drawn(browser, "#savings") == ["saved", "spent on beats"]
    assert series_drawn(browser, "#session-1").count("kept warm by a beat") == 1
    browser.click("#savings .peak")
    # The beat's cost is in the same bar only if it fell in the same hour.
    assert tip(browser, "#savings").endswith((f"{saved} Net {saved}", f"{saved} Net {net}"))


def test_a_bar_is_as_tall_as_its_amount(browser, page):
    for seed, tokens in enumerate((50_000, 150_000)):
        expiry(seed, days_ago=3 * seed + 1, tokens=tokens)
    browser.open(page())
    larger, smaller = (bar["bottom"] - bar["top"] for bar in drawn(browser, "#waste"))
    assert larger == pytest.approx(3 * smaller, abs=3)


@both_sizes
def test_the_worst_day_of_three_years_is_one_click_away(browser, page, width):
    for seed, days_ago in enumerate((1000, 305, 304, 303, 302, 301, 1)):
        expiry(seed, days_ago)
    worst = expiry("worst", days_ago=700, tokens=90_000)
    day = local_time(worst.at, "%a %b %d %Y")
    cost = dollars(warmline_json("audit")["causes"][0]["costliest"]["cost_usd"])
    browser.open(page(), width)

    assert browser.texts("#waste [aria-pressed=true]") == ["Month"]
    assert browser.texts("#waste .peak") == [f"Worst day: {day}, {cost}"]
    browser.click("#waste .peak")
    assert browser.texts("#waste [aria-pressed=true]") == ["Day"]
    session = f"{worst.session[:8]} (Claude Code)"
    assert (
        tip(browser, "#waste") == f"{day} expired {cost} Total {cost} Costliest session: {session}"
    )
    [bar] = drawn(browser, "#waste")
    pointer, plot = browser.box("#waste .pointer"), browser.box("#waste .plot")
    assert bar["left"] < pointer["x"] + pointer["width"] / 2 - plot["x"] < bar["right"]


def test_the_keyboard_reads_every_bar_with_its_total(browser, page):
    browser.open(page("--demo"), DESKTOP)
    browser.evaluate("document.querySelector('#waste .peak').focus()")
    browser.press("Tab", "Home")
    totals = []
    for day in warmline_json("report", "--demo")["waste"]:
        total = dollars(sum(toll["cost_usd"] for toll in day["causes"].values()))
        totals.append(f"Total {total}" in tip(browser, "#waste"))
        browser.press("ArrowRight")
    assert totals == [True] * 6
    browser.press("Escape")
    assert browser.texts(".tip:not([hidden])") == []


def test_tooltips_stay_on_a_small_phone_s_screen(browser, page):
    full_history()
    browser.open(page(), SMALL_PHONE).evaluate(OPEN_ALL)
    for part in ("#waste", "#savings", "#session-1", "#session-2"):
        browser.click(f"{part} .plot")
        for key in ("Home", "ArrowRight", "ArrowRight", "End"):
            browser.press(key)
            box = browser.box(f"{part} .tip")
            assert 0 <= box["left"] < box["right"] <= SMALL_PHONE
    assert browser.evaluate("document.documentElement.scrollWidth") == SMALL_PHONE


def test_on_a_phone_no_collapse_covers_another(browser, page):
    script = Script().prompt().reply(50_000)
    for turn in range(300):
        script.prompt().reply(100, read=0 if 100 <= turn < 110 else None)
    save(script)
    browser.open(page(), PHONE)
    bars = [bar for bar in drawn(browser, "#session-1") if bar["series"] == "unexplained"]

    assert len(bars) == 10
    assert all(bar["right"] - bar["left"] >= 2 for bar in bars)
    assert all(one["right"] <= later["left"] for one, later in combinations(bars, 2))


@both_sizes
def test_each_listed_collapse_leads_to_its_bar_even_in_a_subagent(browser, page, width):
    parent = expiry(0, tokens=400_000)
    for seed in range(1, 5):
        agent = Script(seed, at=parent.at + seed * 600, parent=parent).prompt()
        save(agent.reply(seed * 50_000).prompt().reply().prompt().reply(read=0))
    browser.open(page(), width)
    costs = browser.texts("#session-1 li .n")

    assert len(set(costs)) == 5
    for number, cost in enumerate(costs, 1):
        browser.click(f"#session-1 li:nth-child({number}) button")
        assert f"Cost {cost}" in tip(browser, "#session-1")
        assert {"expired", "unexplained"} & set(series_drawn(browser, "#session-1"))


@both_sizes
def test_every_session_and_project_is_in_a_table_that_sorts_and_filters(browser, page, width):
    scripts = [expiry(n, tokens=20_000 + 3000 * n, cwd=f"/code/app-{n % 25}") for n in range(38)]
    browser.open(page(), width)
    listed = column(browser, "#sessions", 1)
    for _ in range(3):
        browser.click("#sessions [data-step='1']")
        listed += column(browser, "#sessions", 1)

    assert listed == [script.session[:8] for script in reversed(scripts)]
    assert browser.texts("output") == ["1 to 12 of 25", "37 to 38 of 38"]
    browser.click("#projects th")
    assert column(browser, "#projects", 1) == [f"/code/app-{n}" for n in range(12)]
    browser.click("#sessions th:last-child")
    assert column(browser, "#sessions", 1) == [script.session[:8] for script in scripts[:12]]
    browser.fill("#sessions input", "APP-12 expired")
    assert column(browser, "#sessions", 1) == [scripts[n].session[:8] for n in (12, 37)]
    browser.fill("#sessions input", "nothing")
    assert browser.texts("#sessions output") == ["No sessions match"]


def words(browser, selector):
    return [" ".join(text.split()) for text in browser.texts(selector)]


@pytest.mark.parametrize("hiding", [[], ["--hide-names"]])
def test_the_page_says_which_agent_and_project_wasted_most_and_why(browser, page, hiding):
    other_agents()
    named_session(1)
    audits = [warmline_json("audit", "--client", name) for name in ("codex", "claude", "pi")]
    names, wasted = ["Codex", "Claude Code", "pi"], [dollars(each["waste_usd"]) for each in audits]
    by_project = warmline_json("audit", "--by", "project")["groups"][0]
    browser.open(page(*hiding))

    assert words(browser, "#most-waste h3") == [
        f"Agent Codex {wasted[0]}",
        f"Project {'project 1' if hiding else 'app'} {dollars(by_project['waste_usd'])}",
    ]
    assert audits[0]["causes"][0]["title"] in browser.texts("#most-waste p")[0]
    assert words(browser, "#waste .legend .key") == words(browser, ".agent h3")
    assert set(series_drawn(browser, "#waste")) == set(names)
    assert column(browser, "#sessions", 2) == names
    assert column(browser, "#sessions", 5) == [each["causes"][0]["title"] for each in audits]
    panels = zip(words(browser, ".agent"), words(browser, "#session-charts summary"), strict=True)
    for name, usd, audit, (panel, session) in zip(names, wasted, audits, panels, strict=True):
        assert panel.startswith(f"{name} {usd}")
        assert f"of its {dollars(audit['bill_usd'])} bill" in panel
        assert audit["causes"][0]["fix"].replace("`", "") in panel
        assert f" {name} in " in session
    assert re.findall(r"Cache lifetime: (\w+ \w+)", browser.texts("#agents")[0]) == [
        "the provider",
        "1h with",
        "5m with",
    ]


def test_the_bar_and_the_steps_are_the_analysis_s_own(browser, page):
    other_agents()
    for seed in range(3):
        named_session(seed)
    found = warmline_json("report")
    parts = {key: usd for key, usd in found["audit"]["bill_parts"].items() if usd}
    browser.open(page()).evaluate(OPEN_ALL)
    widths = [browser.box(f"#bill .bar i:nth-child({n + 1})")["width"] for n in range(len(parts))]

    assert browser.texts("#bill dd b") == list(map(dollars, parts.values()))
    shares = [usd / found["audit"]["bill_usd"] for usd in parts.values()]
    assert [width / sum(widths) for width in widths] == pytest.approx(shares, abs=0.005)
    amounts = [dollars(each["month_usd"]) if each["month_usd"] else "" for each in found["actions"]]
    assert browser.texts("#fixes .cost b") == amounts
    expiries = [step for step in words(browser, "#fixes > ol li") if "whole period" in step]
    for agent, name in zip(found["agents"], ("Codex", "Claude Code"), strict=False):
        wasted = dollars(agent["causes"]["expired"]["cost_usd"])
        assert [step for step in expiries if f" {name} " in step and f"wasted {wasted}" in step]


def test_the_page_says_which_lifetime_the_reader_should_have(browser, page):
    script = Script(0, at=time.time() - DAY, ttl="5m").prompt().reply(150_000)
    for _ in range(25):
        script.prompt(1500).reply(read=0)
    save(script)
    browser.open(page())
    assert re.search(r"Cache lifetime: 5m\. .*should be 1h\.", browser.texts(".agent")[0])
    assert browser.texts(".lifetime") == ["your 5m cache expires", "a 1h cache expires"]


def test_the_filter_finds_a_whole_id_a_path_a_day_and_an_agent(browser, page):
    other_agents()
    web, beside = (expiry(n, 40, cwd=f"/home/ann/{n}") for n in ("web", "web-pipeline"))
    save(web.prompt(2 * DAY).reply(read=0))
    ids = [each.session[:8] for each in (web, beside)]
    browser.open(page())

    for typed, found in {
        web.session: ids[:1],
        f" {web.session[:13].upper()} ": ids[:1],
        "/home/ann/web": ids[:1],
        "/home/ann/web/": ids[:1],
        "~/web-p": ids[1:],
        "/home/ann": ids,
        "pipeline": ids[1:],
        local_time(beside.at, "%Y-%m-%d"): ids,
        local_time(web.at, "%Y-%m-%d"): ids[:1],
        local_time(web.at, "%a %b %d %Y"): ids[:1],
        local_time(web.at, "web %B %-d"): ids[:1],
        "pi": ["one"],
        "pi exp": ["one"],
        "xpired": [],
        "(.*[\\": [],
    }.items():
        browser.fill("#sessions input", typed)
        assert column(browser, "#sessions", 1) == found, typed
    assert browser.console == []


def test_after_back_the_filter_s_text_still_filters(browser, page, tmp_path):
    browser.open(page("--demo")).fill("#sessions input", "billing")
    # A page that listens for this is loaded afresh after Back, in every browser.
    browser.evaluate("addEventListener('unload', () => {})")
    (elsewhere := tmp_path / "elsewhere.html").touch()
    browser.open(elsewhere).go_back().settle()

    assert browser.evaluate("document.querySelector('#sessions input').value") == "billing"
    assert column(browser, "#sessions", 3) == ["billing"] * 2


@both_sizes
@pytest.mark.parametrize("hiding", [[], ["--hide-names"]])
def test_a_project_leads_to_its_sessions_and_no_others(browser, page, width, hiding):
    projects = ["/code/app", "/code/app", *(f"/code/app/{n}" for n in range(11))]
    for seed, project in enumerate(projects):
        expiry(seed, cwd=project)
    browser.open(page(*hiding), width)

    for link in ("#projects td a", "#most-waste [data-filter]"):
        browser.fill("#sessions input", "nothing")
        browser.click(link)
        assert column(browser, "#sessions", 3) == ["project 1" if hiding else "app"] * 2
        assert 0 < browser.box("#sessions td")["top"] < 800


def test_hidden_names_are_in_no_chart_table_or_tooltip(browser, page):
    scripts = [named_session(0, name="sekrit"), beaten_session(project="/code/sekrit")]
    browser.open(page("--hide-names")).evaluate(OPEN_ALL)
    browser.click("#session-1 .pill.peak")
    text = browser.evaluate("document.documentElement.outerHTML")

    assert "tools changed" in tip(browser, "#session-1")
    assert not [name for name in ("sekrit", *(s.session[:8] for s in scripts)) if name in text]
    assert column(browser, "#sessions", 1) == ["session 1", "session 2"]
    assert "kept warm by a beat" in series_drawn(browser, "#session-2")


def long_session():
    """Two collapses among 300 requests. The later one costs more."""
    script = Script().prompt().reply(50_000)
    for turn in range(300):
        script.prompt().reply(100, read=0 if turn in (40, 170) else None)
    save(script)


@both_sizes
def test_a_session_s_worst_collapse_is_marked(browser, page, width):
    long_session()
    cost = dollars(max(each["cost_usd"] for each in warmline_json("audit")["collapses"]))
    browser.open(page(), width).click("#session-1 .pill.peak")
    worst = [bar for bar in drawn(browser, "#session-1") if bar["series"] == "unexplained"][-1]
    pointer, plot = browser.box("#session-1 .pointer"), browser.box("#session-1 .plot")

    assert worst["left"] < pointer["x"] + pointer["width"] / 2 - plot["x"] < worst["right"]
    assert f"Cost {cost}" in tip(browser, "#session-1")
    assert re.fullmatch(f"Worst: .* {re.escape(cost)}", words(browser, "#session-1 li")[0])


@pytest.mark.parametrize("chart_at", ["start", "end"])
def test_a_tap_snaps_to_a_collapse_and_its_tooltip_leaves_the_bar_in_sight(browser, page, chart_at):
    long_session()
    browser.open(page(), PHONE)
    browser.evaluate(
        f"document.querySelector('#session-1 .plot').scrollIntoView({{block: '{chart_at}'}})"
    )
    plot = browser.box("#session-1 .plot")
    collapses = [bar for bar in drawn(browser, "#session-1") if bar["series"] == "unexplained"]

    for bar, number in zip(collapses, (42, 172), strict=True):
        browser.tap(plot["x"] + bar["right"] + 15, plot["y"] + 100)
        box = browser.box("#session-1 .tip")
        assert f"request {number} of" in tip(browser, "#session-1")
        assert box["bottom"] <= plot["top"] + 1 or box["top"] >= plot["bottom"] - 1
        assert 0 <= box["top"] < box["bottom"] <= 800
    browser.tap(plot["x"] + collapses[0]["right"] + 60, plot["y"] + 100)
    assert "unexplained" not in tip(browser, "#session-1")


@pytest.mark.parametrize("width", [1220, TABLET, 650, PHONE])
def test_no_word_is_split_in_a_cell(browser, page, width):
    other_agents()
    named_session(1, name="recommendations")
    script = named_session(2, name=(name := "a_very_long_name" * 12))
    script.rows.append({"type": "custom-title", "customTitle": name, "sessionId": script.session})
    save(script)
    browser.open(page(), width)
    split = browser.evaluate(
        """[...document.querySelectorAll('td bdi')].flatMap(({ firstChild: text }) =>
          [...text.data.matchAll(/\\S+/g)].filter(word => {
            const range = new Range()
            range.setStart(text, word.index), range.setEnd(text, word.index + word[0].length)
            return range.getClientRects().length > 1
          }).map(word => word[0]))"""
    )
    assert {word[-16:] for word in split} == {"a_very_long_name"}
    assert browser.evaluate("document.documentElement.scrollWidth") == width


def test_charts_print_in_light_colours_from_dark_mode(browser, page):
    path = page("--demo")
    canvases = "[...document.querySelectorAll('canvas')].map(each => each.toDataURL())"
    printed = {}
    for scheme in ("light", "dark"):
        on_screen = browser.open(path, scheme=scheme).settle().evaluate(canvases)
        browser.evaluate(f"addEventListener('beforeprint', () => (printed = {canvases}))")
        browser.call("Page.printToPDF")
        printed[scheme] = browser.evaluate("printed")
        assert browser.settle().evaluate(canvases) == on_screen != printed[scheme]
    assert printed["dark"] == printed["light"]


def test_the_demo_shows_what_beats_saved(browser, page):
    net = dollars(warmline_json("report", "--demo")["realised"]["totals"]["net_usd"])
    browser.open(page("--demo")).evaluate(OPEN_ALL)
    assert browser.texts(".figures .gain") == [net]
    assert set(series_drawn(browser, "#savings")) == {"saved", "spent on beats"}
    assert browser.texts("#session-charts .legend bdi").count("kept warm by a beat") == 3


def test_a_session_s_row_opens_its_chart(browser, page):
    browser.open(page("--demo"))
    browser.click("#sessions tr:nth-child(3) a")
    browser.settle()
    assert 0 < browser.box("#session-3")["top"] < 400
    assert "expired" in series_drawn(browser, "#session-3")


def test_a_table_of_50_000_sessions_keeps_one_page_in_the_document(browser, tmp_path):
    expiry(0)
    with open_history() as history:
        one = report(history, load_settings(), Scope(), time.time())
    [first] = one.sessions
    more = [replace(first, session=f"ticket-{n}", bill_usd=n) for n in range(1, 50_000)]
    path = tmp_path / "many.html"
    path.write_text(render_page(replace(one, sessions=[first, *more])), encoding="utf-8")
    browser.open(path, DESKTOP).click("#sessions th:nth-last-child(2)")

    assert browser.texts("#sessions output") == ["1 to 12 of 50,000"]
    assert column(browser, "#sessions", 1)[0] == "ticket-49999"
    browser.fill("#sessions input", "ticket-31415")
    assert column(browser, "#sessions", 9) == ["$31,415.00"]
    assert browser.evaluate("document.querySelectorAll('*').length") < 2000


def test_it_follows_the_reader_s_light_or_dark(browser, page):
    path = page("--demo")
    red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    assert browser.open(path, scheme="light").evaluate(red) > 200
    assert browser.open(path, scheme="dark").evaluate(red) < 50


def test_hostile_names_stay_text(browser, page):
    script = Script(3, cwd=f"/{HOSTILE}</script><!--", model=HOSTILE)
    script.session = "<b>x</b>".replace("/", "") + script.session
    save(script.prompt().reply(50_000).prompt().reply().prompt().reply(read=0))
    named_session(1, name=HOSTILE)
    browser.open(page("--project", "<img")).evaluate(OPEN_ALL)
    browser.click("#session-1 li:first-child button")
    text = browser.texts("body")[0]

    assert text.count("<img src=x onerror=alert(1)><script>alert(2)<{{7*7}}") >= 5
    assert "<img" in tip(browser, "#session-1")
    assert "<b>x<b>" in text
    assert "</script><!--" in browser.texts("#projects table")[0]
    assert not {"\u202e", "\x1b"} & set(text)
    assert browser.texts("img, [onerror]") == []
    assert len(browser.texts("script:not([type])")) == 1
    assert browser.console == []


def test_the_page_runs_no_script_but_its_own(browser, page):
    path = page("--demo")
    path.write_bytes(path.read_bytes().replace(b"<main>", b"<main><script>ran = 1</script>"))
    assert browser.open(path).evaluate("[typeof ran, typeof Chart]") == ["undefined", "function"]


def test_a_long_session_makes_no_larger_a_page(browser, page):
    empty_bytes = page().stat().st_size
    script = Script().prompt().reply(50_000)
    for turn in range(5000):
        script.prompt(4000 if turn % 3 else 9).reply(10, read=0 if turn % 3 else None)
    save(script)
    path = page()
    assert path.stat().st_size < empty_bytes + 100_000
    assert browser.open(path).evaluate("document.querySelectorAll('*').length") < 2000
