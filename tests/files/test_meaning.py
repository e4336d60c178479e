"""A file is read by flags, then names, then content. Where two readings fit, none is picked."""

import json
import logging
import os
import sys
import threading
import tracemalloc

import pytest

from keras_bert_layers.data.corpus import find_files, read_corpus
from keras_bert_layers.data.opening import as_table
from keras_bert_layers.data.reading import located_rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError
from keras_bert_layers.tasks.classify.label_cells import named
from keras_bert_layers.tasks.classify.labels import encode_targets, infer_targets
from keras_bert_layers.tasks.classify.reading import ClassLabels
from tests.files.test_columns import as_csv, texts_of
from tests.reading import read_labelled, read_with, stream

PROSE = ["the kettle leaks", "my order came late", "we love this pot", "it broke in a week"]


def lines_of(**columns):
    rows = zip(*columns.values(), strict=True)
    return "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)


def table(labels):
    texts = [f"{PROSE[row % 4]} {row}" for row in range(len(labels))]
    return as_csv([["text", "label"], *zip(texts, labels, strict=True)])


def understood(path, kind=None, names=None, **flags):
    data = named(read_labelled(path, labels=names, **flags))
    kind, labels = infer_targets(data, kind)
    return kind, labels, list(encode_targets(data, kind, labels))


def warnings(log):
    return "\n".join(r.getMessage() for r in log.records if r.levelno >= logging.WARNING)


HOT = [[1, 0, 0], [0, 1, 1], [0, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda row: str([float(x) for x in row]),
        lambda row: str([bool(x) for x in row]),
        lambda row: f"[{' '.join(map(str, row))}]",
        lambda row: f"[{' '.join(f'{x}.' for x in row)}]",
        lambda row: ",".join(map(str, row)),
        lambda row: " ".join(map(str, row)),
        None,
    ],
)
def test_rows_of_zeros_and_ones_mark_a_label_each(write, spell):
    content = table([*map(spell, HOT)]) if spell else lines_of(text=PROSE, labels=HOT)
    path, rows = write("a.csv" if spell else "a.jsonl", content), [[0], [1, 2], [], [2]]
    assert understood(path) == ("multi-label", ("0", "1", "2"), rows)
    assert understood(path, names=write("names", "z\ny\nx\n"))[1:] == (("z", "y", "x"), rows)
    with pytest.raises(InputError, match="3 marks for 2 labels"):
        understood(path, names=write("names", "z\ny\n"))


def test_a_question_and_a_passage_are_a_pair(write):
    path = write("a.jsonl", lines_of(question=PROSE, passage=PROSE[::-1], label=[True, False] * 2))
    assert read_labelled(path).get("text_pair") == PROSE[::-1]


def test_a_usual_name_does_not_win_over_columns_of_prose(write):
    columns = {"premise": PROSE, "choice": PROSE[::-1], "question": ["why", "so"] * 2}
    path = write("a.jsonl", lines_of(**columns, label=[0, 1] * 2))
    with pytest.raises(InputError, match=r"any of 'question', 'premise', 'choice'.*--text"):
        read_labelled(path)
    assert read_labelled(path, text="premise", text_pair="choice")["text"] == PROSE


@pytest.mark.parametrize(
    ("columns", "doubt", "flags"),
    [
        ({"target": "aabb", "stance": "xyxy"}, "label .* 'target', 'stance'", {"label": "stance"}),
        ({"label": "abab", "sentiment": "xxyy"}, "label .* 'sentiment'", {"label": "label"}),
        ({"label": "abab", "reply": PROSE[::-1]}, "text .* 'review', 'reply'", {"text": "review"}),
    ],
)
def test_a_column_that_could_have_a_role_is_never_passed_over(write, log, columns, doubt, flags):
    path = write("a.jsonl", lines_of(review=PROSE, **columns))
    with pytest.raises(InputError, match=f"the {doubt}"):
        read_labelled(path)
    read_labelled(path, **flags)
    assert not warnings(log) and "not used:" in log.text


@pytest.mark.parametrize(
    ("content", "advice", "readings"),
    [
        (
            as_csv([["Case", "Details"], *([f"C-{n}", x] for n, x in enumerate(PROSE))]),
            "by name with --text. For a row, give it by number",
            {"Details": PROSE, "2": ["Details", *PROSE]},
        ),
        (
            "".join(f"Hello, {x}\n" for x in PROSE),
            "whole lines give --text 0",
            {"0": [f"Hello, {x}" for x in PROSE], "2": PROSE},
        ),
        (
            "工单,问题描述\n甲,我的包裹一直没有送到\n乙,这个月被扣了两次钱\n",
            "could be the header",
            {},
        ),
    ],
    ids=["header", "commas", "Chinese"],
)
def test_two_readings_are_refused_and_the_advice_gives_each(write, content, advice, readings):
    with pytest.raises(InputError, match=advice):
        texts_of(path := write("a.csv", content))
    assert {flag: texts_of(path, text=flag) for flag in readings} == readings


def test_an_empty_text_and_one_that_equals_the_header_are_rows(write, log):
    path = write("a.csv", 'text\na\n""\ntext\n\nb\n\n')
    assert read_with(Schema(label=ClassLabels(), needs_label=False), path)["text"] == [
        *("a", "", "text", "b")
    ]
    assert "line 5: skipped as empty" in warnings(log)


@pytest.mark.parametrize("place", range(5))
@pytest.mark.parametrize("line", ["Comment, rating", "text"])
def test_plain_text_loses_no_line_to_one_that_looks_like_a_header(write, place, line):
    lines = [*PROSE[:place], line, *PROSE[place:]]
    assert texts_of(write("a.txt", "\n".join(lines))) == lines


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["900", "1,000", "12,500"], "line 3: the comma in 1,000 may mark thousands"),
        (["900", "1,000,000"], "line 3: the comma in 1,000,000 may mark thousands"),
        (["1,250.50", "3"], "line 2: the comma in 1,250.50 may mark thousands"),
        (["Yes", "No", "Yes, partly"], "line 4: 'yes, partly' could be one class .*--kind"),
        (["是", "否", "是，部分"], "line 4: .*--kind"),
        (["a,b", "b,a"], "--kind"),
        (["['a', 'b']"] * 3, "the same labels on every row"),
        (["0.5"] * 3, "the same labels on every row"),
        ("ab-ab", r"missing value: '-' \(line 4\).*--labels"),
        (["a", "b", "N/A"], r"missing value: 'N/A' \(line 4\)"),
        (["1.1", "1.10", *"abc"], r"one number: '1.1' and '1.10' \(line 2\)"),
        (["a", "b", "a#b"], r"'a#b' could be one class .* or several labels \(--kind"),
    ],
)
def test_labels_that_cannot_be_meant_are_refused(write, labels, message):
    with pytest.raises(InputError, match=message):
        understood(write("a.csv", table(labels)))


@pytest.mark.parametrize("labels", [["+", "-"], ["yes", "N/A"], ["1.1", "1.10"]])
def test_a_file_of_labels_declares_odd_ones_to_be_classes(write, labels):
    path, names = write("a.csv", table(labels * 2)), write("names", "\n".join(labels))
    assert understood(path, names=names) == ("multi-class", tuple(labels), [0, 1, 0, 1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text,label\na,1\n"b,0\nc,1\nd 5",1\ne,0\n', "line 3 to 5: a quoted cell holds lines"),
        ("review,label\n" + "red tea,a\nblue tea,b\n" * 5, "2 distinct texts in 10 rows.*--text"),
        ("text,topic\n" + "".join(f"a tea,t{n}\n" for n in range(12)), "12 labels .*--label"),
    ],
    ids=["stray quotes", "texts", "labels"],
)
def test_a_reading_that_looks_wrong_is_not_trained_on(write, content, message):
    with pytest.raises(InputError, match=message):
        understood(write("a.csv", content))


def test_another_score_shows_that_commas_are_decimal(write):
    assert understood(write("a.csv", table(["0,500", "1,000"])))[2] == [0.5, 1]


def test_a_missing_label_in_json_is_an_error(write):
    with pytest.raises(InputError, match="line 3: the label is empty"):
        understood(write("a.jsonl", lines_of(text=PROSE, label=["a", "b", float("nan"), "a"])))


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (table(["US", "us", "UK"]), "taken as one: 'US' and 'us' (line 2)"),
        (table("abcdefghijkl"), "12 labels for 12 rows"),
        ("text,label\n" + "red,a\nblue,b\n" * 5, "only 2 distinct texts in 10 rows"),
        ('text,label\na,1\n"b, or\nc, so",1\ne,0\n', "line 3 to 4: a quoted cell holds lines"),
    ],
    ids=range(4),
)
def test_what_is_doubtful_brings_a_warning(write, log, content, warning):
    understood(write("a.csv", content))
    assert warning in warnings(log)


def test_a_clean_file_is_shown_as_understood_with_no_warning(write, log):
    understood(write("a.csv", table(["good", "bad", "good", "good"])))
    assert "4 rows, multi-class, with 2 labels: 'good' 3, 'bad' 1" in log.text
    assert "line 3: 'my order came late 1' -> 'bad'" in log.text
    assert not warnings(log)


@pytest.mark.parametrize("mark", "#/+ ")
def test_rarer_separators_join_labels_that_also_stand_alone(write, mark):
    path = write("a.csv", table(["tea", "cake", f"tea{mark}cake"]))
    assert understood(path, "multi-label")[1:] == (("cake", "tea"), [[1], [0], [0, 1]])


def test_a_label_keeps_such_a_mark_that_joins_nothing(write):
    path = write("a.csv", table(["C#", "C", "TCP/IP", "web design"]))
    assert understood(path, "multi-label")[1] == ("C", "C#", "TCP/IP", "web design")


def test_fasttext_lines(write):
    path = write("a.txt", "__label__up Fine, again.\n\n__label__down Cold, again.\n")
    assert (read_labelled(path)["text"], understood(path)[1]) == (
        ["Fine, again.", "Cold, again."],
        ("down", "up"),
    )
    several = write("b.txt", "__label__a __label__b One.\n__label__a Two.\n")
    assert understood(several) == ("multi-label", ("a", "b"), [[0, 1], [0]])


def test_names_for_numbered_labels(write):
    path, counted = write("a.csv", table([2, 1, 1])), write("names", "1\tWorld\n2\tArts, film\n")
    assert understood(path, names=counted) == ("multi-class", ("World", "Arts, film"), [1, 0, 0])
    with pytest.raises(InputError, match=r"line 2: '2' is not among the 2 named .* count from 0"):
        understood(path, names=write("names", "World\nArts\n"))
    joined = write("b.csv", table(["0,1", "1"]))
    assert understood(joined, names=write("names", "b\r\na\r\n"))[2] == [[0, 1], [1]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gb18030"])
def test_a_folder_for_each_class(write, tmp_path, log, encoding):
    texts = {"neg/1.txt": "房间很脏，\n服务也差。", "neg/2.txt": "bad", "pos/1.txt": "很好"}
    for name, text in (texts | {"unsup/1.txt": "x", "urls.txt": "x", "pos/.DS_Store": "x"}).items():
        write(f"train/{name}", text + "\n", encoding)
    data = read_labelled(tmp_path / "train")
    assert (data["text"], data["label"]) == ([*texts.values()], ["neg", "neg", "pos"])
    assert "left out, as no class: unsup, urls.txt" in warnings(log)
    with pytest.raises(InputError, match=r"a folder of files for each class.* It has: train"):
        read_labelled(tmp_path)


def test_polish_from_windows(write, log):
    texts = [
        "Herbata była świeża i gorąca",
        "Żaden z gości nie zamówił już ciasta",
        "Dzięki, wrócę",
        "Obsługa była bardzo miła, ale na zamówienie czekaliśmy prawie godzinę",
        "Pokój był czysty i przestronny, a śniadanie naprawdę smaczne",
        "Nie polecam tego miejsca, ponieważ jedzenie było zimne i drogie",
    ]
    assert texts_of(write("a.txt", "\n".join(texts), "cp1250")) == texts
    assert "cp1250" in warnings(log) and "--encoding" in warnings(log)


def test_kept_columns_are_as_stored(write):
    path = write(
        "a.jsonl", '{"id": 7, "n": "007", "m": {"a": [1.5]}, "text": "x"}\n{"text": "y"}\n'
    )
    table = as_table(path, Schema(), Reading(keep=["ID", "2", "m", "text"]))
    kept = [row.kept for row in located_rows(table, Schema())]
    assert kept[0] == {"id": 7, "n": "007", "m": {"a": [1.5]}, "text": "x"}
    assert kept[1] == {"id": None, "n": None, "m": None, "text": "y"}
    with pytest.raises(InputError, match="--keep key matches no column"):
        next(stream(path, keep=["key"]))


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_a_table_as_a_corpus_gives_its_texts(write, name):
    path = write(name, as_csv([["id", "label", "text"], [1, "a", "One.\nTwo."], [2, "b", "三。"]]))
    assert list(read_corpus(path)) == ["One.", "Two.", None, "三。", None]
    assert list(read_corpus(path, text="label")) == ["a", None, "b", None]


@pytest.mark.parametrize(
    "content",
    [
        '<doc id="1" title="T">\nT\nAT&amp;T at a?b&copy=1\n</doc>\n',
        '{"url": "https://w/wiki?curid=1", "title": "T", "text": "AT&amp;T at a?b&copy=1"}',
    ],
    ids=["tags", "json"],
)
def test_wikiextractors_escapes_are_undone(write, content):
    assert list(read_corpus(write("a", content))) == ["AT&T at a?b&copy=1", None]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
def test_a_corpus_from_a_pipe_can_be_read_again(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["One.\n"], daemon=True).start()
    [file] = find_files([pipe])
    assert list(read_corpus(file)) == list(read_corpus(file)) == ["One.", None]


def test_memory_is_linear_in_rows_and_labels_together(write):
    def peak(rows):
        path = write("a.csv", table([f"a{n // 4}|a{n // 8}" for n in range(rows)]))
        tracemalloc.start()
        try:
            understood(path, "multi-label")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10_000) < 12 * peak(1000)


def test_questions_are_not_taken_from_plain_lines(write):
    with pytest.raises(InputError, match="no column looks like the question"):
        next(stream(write("a.txt", "\n".join(PROSE)), ("question", "context")))


def test_rows_that_an_annotator_rejected_are_left_out(write, log):
    rows = [f'{{"text": "a {x}", "label": "pos", "answer": "{x}"}}' for x in ("accept", "reject")]
    assert read_labelled(write("a.jsonl", "\n".join(rows)))["text"] == ["a accept"]
    assert "1 left out, as the annotator did not accept them: 'a reject' (line 2)" in log.text
