import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_bert_layers.text.sentences import split_sentences


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. J. Smith paid 3.5 euros in the U.S. Army shop.", ' "Why?"', " Nobody knew."],
        [" It is a lobster .", " It lives in the sea . "],
        ["他说：“你好。”", "我没有回答！", "为什么?", "不知道"],
    ],
)
def test_english_and_chinese(sentences):
    assert split_sentences("".join(sentences)) == sentences


@given(st.text("aA .!?。”中", max_size=40))
def test_no_character_is_lost(text):
    assert "".join(split_sentences(text)) == text
