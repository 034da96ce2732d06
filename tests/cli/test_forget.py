"""What `forget` makes of its input, and of the lists."""

import pytest
from typer.testing import CliRunner

from worker.cli import app


@pytest.fixture
def command(rig):
    def command(*arguments, stdin=None):
        return CliRunner().invoke(app, rig.arguments(*map(str, arguments)), input=stdin)

    return command


def test_a_card_leaves_a_list_under_every_fields_key(command, tmp_path):
    (tmp_path / "any.txt").write_text("tok_Aa\ntok_Bb")
    (tmp_path / "shops.txt").write_text("merchant\ntok_Aa")
    for name in ("any", "shops"):
        command("lists", "load", name, tmp_path / f"{name}.txt")
    assert "Erased from the list any" in command("forget", "tok_Aa", "--wait", 0).output
    asked = [("any", "tok_Aa"), ("any", "tok_Bb"), ("shops", "tok_Aa")]
    assert [command("lists", "find", *it).exit_code for it in asked] == [1, 0, 0]
    assert command("lists", "list", "--json").output.count('"entries": 1') == 2


def test_piped_cards_may_be_in_quotes_but_not_in_utf_16(command, tmp_path):
    (tmp_path / "cards.txt").write_text("tok_a")
    command("lists", "load", "cards", tmp_path / "cards.txt")
    refused = command("forget", stdin="tok_a\r\n".encode("utf-16"))
    assert "not UTF-8" in str(refused.exception)
    assert "Erased from the list" in command("forget", "--wait", 0, stdin='"tok_a"\r\n').output


@pytest.mark.parametrize("typed", ["tok_a 5555555555554444", "5555 5555 5555 4444"])
def test_an_extra_argument_is_refused_without_showing_a_card_number(typed):
    done = CliRunner().invoke(app, ["forget", *typed.split()])
    assert "extra argument" in done.output
    assert "5555" not in done.output
