import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtune.tuner.core.text import decode

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"]


@given(st.text(st.characters(codec="utf-8"), max_size=20), st.sampled_from(UNICODE))
def test_unicode_is_never_misread(label, encoding):
    text = f'{{"label": "{label}"}}\n'
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("text", ["détail,3\u00d73,1\u00a0024\r\n\x1a", "n,c\n1\u2019024,€", ""])
def test_what_excel_writes(text):
    assert decode(text.encode("cp1252")) == text


def test_another_code_page_garbles_only_its_own_characters():
    text = decode("label,n\n畳み込み、一,8\n".encode("shift_jis"))
    assert text.startswith("label,n\n")
    assert text.endswith(",8\n")
