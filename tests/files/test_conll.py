import pytest

from keras_bert_layers.errors import InputError
from tests.reading import read_tagged


def pairs(path, **options):
    return [list(zip(s.words, s.tags, strict=True)) for s in read_tagged(path, **options)]


@pytest.mark.parametrize(
    "content",
    [
        "#\tO\nOslo\tB-LOC\n\t\n#yes\tO\n",
        "\ufeff# O\r\nOslo   B-LOC \r\n\r\n\r\n#yes O",
        "-DOCSTART- -X- O\n\n# SYM O\nOslo NNP B-LOC\n\n#yes UH O\n",
        "# sent_id = 1\n1\t#\tO\n2\tOslo\tB-LOC\n\n# a remark\n1\t#yes\tO\n",
        "Word\tTag\n#\tO\nOslo\tB-LOC\n\n#yes\tO\n",
        '{"tokens":["#","Oslo"],"ner_tags":["O","B-LOC"]}\n{"tokens":["#yes"],"ner_tags":["O"]}',
    ],
)
def test_sentences_read_the_same_in_every_layout(write, content):
    assert pairs(write("a.txt", content)) == [[("#", "O"), ("Oslo", "B-LOC")], [("#yes", "O")]]


def test_spaces_can_be_tokens(write):
    path = write("a.txt", "北 B\n\u3000 O\n  O\n")
    assert pairs(path) == [[("北", "B"), ("\u3000", "O"), (" ", "O")]]


def test_the_label_picks_a_column_and_lines_are_kept(write):
    (sentence,) = read_tagged(write("a.txt", "\nEU NNP B-ORG\nacts VBZ O\n"), label="2")
    assert (sentence.tags, sentence.lines) == (("NNP", "VBZ"), (2, 3))


def test_conllu_gives_words_and_parts_of_speech_without_ranges(write):
    rows = ["1-2\tdel\t_\t_", "1\tde\tde\tADP", "2\tel\tel\tDET"]
    content = "# text = del\n" + "".join(row + "\t_" * 6 + "\n" for row in rows)
    assert pairs(write("a.conllu", content)) == [[("de", "ADP"), ("el", "DET")]]


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        ("a O\nb\nc O\n", None, "line 2: expected 2 columns"),
        ("a O\n\n#b\nc O\n", None, "line 3: expected 2 columns"),
        ("a\nb\n", None, "line 1: expected a word and a tag"),
        ("a O\n", "3", "has 2 columns"),
        ("\n", None, "has no rows of data"),
        ('{"tokens": ["a", "b"], "tags": ["O"]}', None, "line 1: there are 2 tokens but 1 tags"),
        ('{"tokens": ["a"], "tags": [null]}', None, "line 1: the word 'a' has no tag"),
    ],
)
def test_bad_sentences_are_refused(write, content, label, message):
    with pytest.raises(InputError, match=message):
        read_tagged(write("a.txt", content), label=label)
