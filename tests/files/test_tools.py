"""Files as annotation tools and public sets have them are read right, or stop the command."""

import json

import pytest

from keras_bert_layers.data.corpus import read_corpus
from keras_bert_layers.errors import InputError
from tests.data import ROOT
from tests.files.test_columns import texts_of
from tests.files.test_entities import shown
from tests.files.test_meaning import PROSE, lines_of
from tests.reading import read_labelled, read_pairs, read_tagged

CASES = ROOT / "tests" / "cases"


def entities(name, **flags):
    return [found for _, *found in shown(CASES / name, **flags)]


def test_one_bad_byte_stops_the_command():
    with pytest.raises(InputError, match=r"one-bad-byte\.csv is not clean UTF-8.*--encoding"):
        read_labelled(CASES / "one-bad-byte.csv")
    with pytest.raises(InputError, match=r"line \d+: these bytes are not utf-8"):
        read_labelled(CASES / "one-bad-byte.csv", encoding="utf-8")


def test_plain_ascii_is_never_in_doubt(write):
    assert [*read_corpus(write("empty.txt", ""))] == []
    coloured = ["\x1b[32mgreen tea\x1b[0m", *PROSE * 5]
    assert texts_of(write("a.txt", "\n".join(coloured))) == coloured


SLOTS = [["bergen/city"], ["oslo/city"], ["jazz/genre"]]
NOTE = [["Mira Holt/Person", "Bergen/Place", "Oslo/Place"]]
ENTITIES = {
    "doccano-utf16-english.jsonl": [["Bergen/LOC"], ["Oslo/LOC"], ["Paris/LOC"]],
    "doccano-crlf.jsonl": [["Bergen/LOC"], ["南京/LOC"], ["Paris/LOC"]],
    "io-tags.conll": [["Mira Holt/PER", "San Remo/LOC"], ["New York/LOC"]],
    "type-case.jsonl": [["Oslo/LOC"], ["Rome/LOC"], ["Bern/LOC"]],
    **dict.fromkeys(["brat", "brat/note.ann", "brat/note.txt"], NOTE),
    **dict.fromkeys(["parallel", "parallel/seq.in", "parallel/seq.out"], SLOTS),
    "label-studio-completions.json": [["Paris/LOC"]],
    "label-studio-spaces.json": [["New  York/LOC"], ["Paris/LOC"], ["San\nRemo/LOC"]],
    "span-pair.json": [["Bergen/LOC"]],
    "rasa.json": [["Bergen/city"], []],
}


@pytest.mark.parametrize("name", ENTITIES)
def test_entities_are_read_with_no_flag(name):
    assert entities(name) == ENTITIES[name]


def test_offsets_that_fit_two_ways_of_counting_are_asked_for():
    with pytest.raises(InputError, match=r"--offsets utf-16.*--offsets code-points"):
        entities("doccano-utf16.jsonl")
    found = entities("doccano-utf16.jsonl", offsets="utf-16")
    assert found == [["南京/LOC"], ["苏州/LOC"], ["成都/LOC"]]


def test_offsets_that_fit_no_way_of_counting_stop_with_their_cause(write):
    rows = lines_of(text=["我住在成都", "他去了南京"], entities=[[[9, 15, "LOC"]]] * 2)
    with pytest.raises(InputError, match="bytes"):
        shown(write("a.jsonl", rows))


@pytest.mark.parametrize(
    ("name", "kept", "counted"),
    [
        ("unannotated.jsonl", [["Oslo/LOC"]], "2 left out, as nobody has annotated"),
        ("short-row.csv", [["Oslo/LOC"]], "1 left out, as nobody has annotated"),
        ("label-studio-two-annotators.csv", [["Paris/PER"], ["Paris/LOC"]], "annotated again"),
    ],
)
def test_rows_with_no_annotation_of_their_own_are_left_out_and_counted(log, name, kept, counted):
    assert entities(name) == kept
    assert counted in log.text


def test_numbers_after_characters_are_dropped_though_one_word_is_odd():
    texts = [text for text, *_ in shown(CASES / "char-position-one-odd.conll")]
    assert texts[0] == "我去南京" and not any(map(str.isdigit, texts[1]))


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("label-studio-choices.json", ["good", "bad"] * 2),
        ("spacy-cats.jsonl", ["GOOD", "BAD"] * 2),
        ("rasa.json", ["travel", "greet"]),
    ],
)
def test_classes_are_read_with_no_flag(name, labels):
    assert read_labelled(CASES / name)["label"] == labels


def test_parallel_files_give_a_classifier_their_labels_and_never_their_tags(write, tmp_path):
    with pytest.raises(InputError, match="no column looks like the label"):
        read_labelled(CASES / "parallel")
    for name, content in {
        "seq.in": "to oslo\nhi\n",
        "seq.out": "O B-A\nO\n",
        "label": "a\nb\n",
    }.items():
        write(name, content)
    for path in (tmp_path, tmp_path / "seq.in"):
        assert read_labelled(path)["label"] == ["a", "b"]


def test_lists_of_positives_and_negatives_give_a_row_for_each():
    rows = read_pairs(CASES / "pos-neg-lists.jsonl").records("text", "text_pair", "negative")
    records = map(json.loads, (CASES / "pos-neg-lists.jsonl").read_text().splitlines())
    expected = [(x["query"], a, b) for x in records for a in x["pos"] for b in x["neg"]]
    assert [tuple(row.values()) for row in rows] == expected


def test_triples_need_no_header():
    rows = read_pairs(path := CASES / "triples-no-header.tsv").records(
        "text", "text_pair", "negative"
    )
    assert ["\t".join(row.values()) for row in rows] == path.read_text().splitlines()


def test_yaml_is_named_with_the_forms_that_are_read():
    with pytest.raises(InputError, match=r"rasa\.yml is YAML.*CSV.*JSON"):
        read_labelled(CASES / "rasa.yml")


def test_an_answer_of_ignore_drops_a_row_only_in_prodigys_files(write):
    columns = {"text": PROSE, "label": [*"abab"], "answer": ["ignore", "reply"] * 2}
    assert read_labelled(write("a.jsonl", lines_of(**columns)))["text"] == PROSE
    prodigy = write("b.jsonl", lines_of(**columns, _input_hash=range(4)))
    assert read_labelled(prodigy)["text"] == PROSE[1::2]


def test_a_column_may_be_a_path_into_nested_records(write):
    records = [{"data": {"said": x, "title": "Tea"}, "gold": {"kind": x[:2]}} for x in PROSE]
    path = write("a.json", json.dumps({"version": 2, "batch": {"items": records}}))
    rows = read_labelled(path, text="data.said", label="gold.kind")
    assert (rows["text"], rows["label"]) == (PROSE, [x[:2] for x in PROSE])


def test_a_browser_counts_crlf_as_one_in_chinese_too(write):
    path = write("a.jsonl", lines_of(text=["北京\r\n中山大学北京人"], label=[[[3, 7, "ORG"]]]))
    assert shown(path, offsets="utf-16")[0][1:] == ("中山大学/ORG",)


def test_brat_is_read_from_subfolders_and_a_text_with_no_notes_is_counted(write, tmp_path, log):
    write("more/a.txt", "in Oslo")
    write("more/a.ann", "T1\tLOC 3 7\tOslo\n")
    write("b.txt", "in Rome")
    assert shown(tmp_path) == [("in Oslo", "Oslo/LOC")]
    assert "1 left out, as nobody has annotated" in log.text


def test_prodigy_accepts_a_text_with_no_spans(write):
    rows = [{"text": "Oslo", "spans": [{"start": 0, "end": 4, "label": "A"}]}, {"text": "Rain"}]
    path = write("a.jsonl", "\n".join(json.dumps(row | {"answer": "accept"}) for row in rows))
    assert shown(path) == [("Oslo", "Oslo/A"), ("Rain",)]


def test_label_studios_questions_stay_apart_and_its_undone_tasks_are_left_out():
    def task(text, **chosen):
        result = [{"from_name": name, "value": {"choices": [x]}} for name, x in chosen.items()]
        return {"data": {"text": text}, "annotations": [{"result": result}] if chosen else []}

    both = [task(PROSE[0], mood="good", size="big"), task(PROSE[1], mood="bad", size="small")]
    assert read_labelled(both, label="size")["label"] == ["big", "small"]
    with pytest.raises(InputError, match="could be any of 'mood', 'size'"):
        read_labelled(both)
    assert read_labelled([task(PROSE[0], mood="good"), task(PROSE[1])])["text"] == PROSE[:1]


def test_a_file_of_tags_whose_rows_were_all_rejected_is_refused(write):
    record = {"token": "Ada", "tag": "B-PER", "answer": "reject", "_input_hash": 1}
    with pytest.raises(InputError, match="has no annotated texts"):
        read_tagged(write("a.jsonl", json.dumps(record)))
