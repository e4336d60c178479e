import pytest

from keras_bert_layers.errors import InputError
from keras_bert_layers.text.vocabulary import read_vocabulary

TOKENS = ["[PAD]", "", "\u2028", "café", "\u3000"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("tail", ["", "\n", "\n\n  \n"])
def test_an_editors_line_endings_and_trailing_blank_lines_change_no_id(newline, tail, tmp_path):
    text = "\ufeff" + "\n".join(TOKENS) + tail
    (tmp_path / "vocab.txt").write_bytes(text.replace("\n", newline).encode())
    assert read_vocabulary(tmp_path / "vocab.txt") == TOKENS


def test_another_encoding_is_refused_with_its_line(tmp_path):
    (tmp_path / "vocab.txt").write_bytes("[PAD]\ncafé\n".encode("cp1252"))
    with pytest.raises(InputError, match="line 2: a vocabulary must be UTF-8"):
        read_vocabulary(tmp_path / "vocab.txt")
