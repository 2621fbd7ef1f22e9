import io

import pytest
from rich.console import Console

from drainlog.cli import output


@pytest.fixture
def table(monkeypatch):
    def lines(width, *arguments):
        monkeypatch.setattr(output, "console", Console(file=(printed := io.StringIO()), width=width))
        output.print_table(*arguments)
        return printed.getvalue().splitlines()

    return lines


def test_wide_characters_line_up_and_text_stays_text(table):
    rows = [("節点", "007"), ("e\u0301", "[bold]1e3"), ("\x1b", None)]
    assert table(80, ("A", "B"), rows) == ["A     B", "節点  007", "e\u0301     [bold]1e3", "\\x1b  -"]


def test_only_the_widest_columns_are_wrapped_to_fit(table):
    rows = [("web-1", "held by a PDB", "節点節点節点")]
    assert table(24, ("NODE", "WHY", "ZONE"), rows) == [
        "NODE   WHY       ZONE",
        "web-1  held by   節点節",
        "       a PDB     点節点",
    ]


def test_rows_past_the_most_are_counted(table):
    assert table(80, ("N",), zip(range(5)), 2) == ["N", "0", "1", "... and 3 more; --output json lists them all."]
