from hypothesis import given
from hypothesis import strategies as st

from rldoctor.core.text import plain


@given(st.text(st.characters() | st.sampled_from("\x1b[]0;m\x07\x9b\r\u202e")))
def test_no_terminal_control_survives(text):
    assert not set(plain(text)) & set("\x1b\x07\x9b\r\0\u202e")
