import json

import pytest

from emcp_bus.wire.visible import revealed, visible_json, visible_prose, visible_text

HIDING = "\x00\x1b\r\x7f\x9b\xad\u061c\u200b\u2028\u202e\u2066\u3164\ufeff\U000e0041\U000e0100"


@pytest.mark.parametrize("show", [visible_text, visible_prose, visible_json])
def test_nothing_hides_in_any_form_and_letters_stay(show):
    assert show(HIDING).isascii()
    assert show(HIDING).isprintable()
    assert "José 日本 🛒" in show("José 日本 🛒")


def test_a_half_of_a_character_is_spelled_out():
    assert visible_prose("a\udcff") == r"a\udcff"


def test_prose_keeps_the_lines_and_joiners_that_exact_text_shows():
    prose = "Oui\xa0!\n\t\u2764\ufe0f \u0645\u06cc\u200c\u0634\u0648\u062f"
    assert visible_prose(prose) == prose
    assert visible_text(prose).startswith(r"Oui\xa0!\n\t")
    assert visible_text(prose).count("\\") == 5


def test_json_keeps_its_value_and_its_layout():
    text = json.dumps({HIDING: [HIDING]}, ensure_ascii=False, indent=1)
    assert json.loads(revealed(text)) == json.loads(text)
    assert revealed(text).count("\n") == text.count("\n")
