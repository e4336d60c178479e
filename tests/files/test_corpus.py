import gzip
import random
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from keras_bert_layers.data.corpus import MAX_PIECE, find_files, read_corpus
from keras_bert_layers.errors import InputError

FORMS = {
    "plain": "\nOne.\r\n Two. \n \n\n三。",
    "json": '{"text": "One.\\n\\nTwo."}\n{"text": ""}\n{"title": "T", "text": "T\\n\\n三。"}\n',
    "wikiextractor": '<doc id="1" title="A &amp; B">\nA & B\n\nOne.\n\nTwo.\n</doc>\n'
    '<doc id="2" title="Stub">\nStub\n</doc>\n<doc id="3" title="C">\nC\n\n三。\n</doc>\n',
    "wikitext": " \n = A = \n \n One. \n \n = = Part = = \n \n Two. \n \n = B c = \n \n 三。 \n",
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_documents(write, form, pack):
    path = write("corpus", pack(FORMS[form].encode()))
    assert list(read_corpus(path)) == ["One.", "Two.", None, "三。", None]


@pytest.mark.parametrize(
    "content", [random.Random(0).randbytes(5000), bytes(5000), b"%PDF-1.7"], ids=len
)
def test_a_binary_file_is_refused(write, content):
    with pytest.raises(InputError, match="not text"):
        list(read_corpus(write("a.txt", content)))


def test_a_record_without_text_is_refused(write):
    with pytest.raises(InputError, match=r"line 2: .*'text'; the keys are 'body'"):
        list(read_corpus(write("a.jsonl", '{"text": "a"}\n{"body": "b"}\n')))


def test_a_huge_line_is_cut_at_sentence_ends_in_bounded_memory(write):
    path = write("a.txt", "A short sentence. " * 500_000)
    tracemalloc.start()
    try:
        endings = {piece[-9:] for piece in read_corpus(path, encoding="utf-8") if piece}
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert endings == {"sentence."}
    assert peak < 1_000_000


@settings(derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck))
@given(st.text("a。. ", max_size=5).filter(str.strip), st.integers(-3, 3), st.integers(1, 3))
def test_cutting_a_line_loses_no_text_and_ends_no_document(write, unit, extra, pieces):
    line = (unit * 4 * MAX_PIECE)[: pieces * MAX_PIECE + extra]
    *found, end = read_corpus(write("a.txt", f"{line}\nnext"))
    assert end is None
    assert max(map(len, found)) <= MAX_PIECE
    assert "".join(found).replace(" ", "") == line.replace(" ", "") + "next"


def test_files_are_found_sorted_once_and_without_hidden_ones(write, tmp_path):
    expected = [write(name, "x") for name in ["a/b/1.txt", "a/c[1].txt", "z.txt"]]
    write("a/.hidden.txt", "x")
    write("a/.git/config.txt", "x")
    (tmp_path / "a" / "loop").symlink_to(tmp_path / "a")
    assert find_files([tmp_path / "*.txt", tmp_path / "a", expected[1]]) == expected
    with pytest.raises(InputError, match=r"No file found at .*\.md"):
        find_files([tmp_path, tmp_path / "*.md"])
