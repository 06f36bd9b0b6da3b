import pytest

from warmline.views.terminal import labelled, plain, show, table


@pytest.fixture
def shown(capsys, monkeypatch):
    def at(width, *parts):
        monkeypatch.setenv("COLUMNS", str(width))
        show(*parts)
        return capsys.readouterr().out.splitlines()

    return at


def policies():
    rows = table("Policy", ">Beats?", ">Net", ">Interval?")
    rows.add_row("8 beats, robot-council", "1,205", "-$1,211.84", "-$1,321.27 to -$902.41")
    return rows


def test_a_table_gives_up_its_optional_columns_last_first(shown):
    assert shown(80, policies())[0].split() == ["Policy", "Beats", "Net", "Interval"]
    assert shown(50, policies())[0].split() == ["Policy", "Beats", "Net"]
    assert shown(36, policies())[0].split() == ["Policy", "Net"]


def test_a_table_that_cannot_fit_stacks_its_rows(shown):
    assert shown(25, policies()) == ["8 beats, robot-council", "  net -$1,211.84"]


@pytest.mark.parametrize("width", range(20, 70, 3))
def test_no_figure_is_cut_at_any_width(shown, width):
    lines = shown(width, policies())
    assert "-$1,211.84" in " ".join(lines)
    assert max(map(len, lines)) <= width


def test_a_long_name_folds_and_loses_nothing(shown):
    rows = table("Project", ">Cost")
    rows.add_row(plain("Z" * 90), "$1.00")
    assert "".join(shown(40, rows)).count("Z") == 90


def test_a_command_is_not_broken_across_lines(shown):
    assert shown(30, "To turn it on, run `warmline install --yes` now.") == [
        "To turn it on, run",
        "`warmline install --yes` now.",
    ]


def test_an_indented_line_keeps_its_indent_when_it_wraps(shown):
    assert shown(16, "  one two three four") == ["  one two three", "  four"]


def test_prose_stays_readable_on_a_wide_terminal(shown):
    assert max(map(len, shown(200, "word " * 60))) == 99


def test_a_paragraph_hangs_beside_its_label_and_leaves_no_padding(shown):
    lines = shown(36, labelled(("Next", "one two three four five six seven eight")))
    assert lines == ["Next  one two three four five six", "      seven eight"]
