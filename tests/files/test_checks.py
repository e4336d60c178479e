"""What was read is checked, whatever holds it: no ids as texts, and no texts left unused."""

import json
import re

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from keras_bert_layers.errors import InputError
from tests.data import ROOT
from tests.files.test_columns import as_csv, texts_of
from tests.files.test_entities import shown
from tests.files.test_meaning import PROSE, lines_of, understood, warnings
from tests.reading import read_labelled, read_squad, read_tagged, stream

CASES = ROOT / "tests" / "cases"
LABELS = ["good", "bad"] * 2
REPLIES = ["we will send one", "sorry for the wait", "thank you so much", "it is covered"]
IDS = [
    ["17", "18", "25", "40"],
    ["q1", "q2", "q3", "q4"],
    ["101 2054 102", "101 7 102", "101 9 8 102", "101 102"],
    [f"https://example.com/{name}" for name in "abcd"],
]
ORDINARY = {
    "id": IDS[1],
    "date": [f"Mon Apr 0{day} 22:19:45 PDT 2029" for day in range(1, 5)],
    "author": ["Mira Holt", "Ines de la Varga", "Jo Ann Reed", "李小明"],
    "url": IDS[3],
    "hashtags": [["tea"], ["late", "post"], [], ["pot", "new"]],
    "user": [{"name": name, "followers": 7} for name in ("Al Day", "Bo Li", "Cy Ng", "Di Fox")],
    "notice": ["all rights are reserved"] * 4,
    "department": ["kitchen and dining ware", "post and delivery"] * 2,
    "quote": [text[:12] for text in PROSE],
}
UNUSED = [REPLIES, [[text] for text in REPLIES], [{"by": "Al", "said": text} for text in REPLIES]]


def held(columns, form, write):
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if form == "csv":
        rows = ([x if isinstance(x, str) else json.dumps(x) for x in y.values()] for y in records)
        return write("a.csv", as_csv([[*columns], *rows]), "utf-8-sig")
    if form == "jsonl":
        return write("a.jsonl", lines_of(**columns))
    return {"dict": columns, "records": records, "frame": pd.DataFrame(columns)}[form]


@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=[*HealthCheck])
@given(
    st.lists(st.sampled_from([*ORDINARY]), unique=True, max_size=4),
    st.sampled_from(["text", "review"]),
    st.one_of(st.just(PROSE), st.sampled_from(IDS)),
    st.one_of(st.none(), st.sampled_from(UNUSED)),
    st.sampled_from(["csv", "jsonl", "dict", "records", "frame"]),
    st.randoms(),
)
def test_a_table_stops_only_for_ids_or_unused_texts_and_its_advice_goes_on(
    write, extra, name, texts, unused, form, random
):
    columns = {key: ORDINARY[key] for key in extra} | {name: texts, "label": LABELS}
    if unused:
        columns["further"] = unused
    order = random.sample([*columns], len(columns))
    table = held({key: columns[key] for key in order}, form, write)
    flags = {}
    if unused or texts != PROSE:
        cause = "'further'.*Its columns" if texts == PROSE else "holds numbers or ids"
        with pytest.raises(InputError, match=cause) as refusal:
            read_labelled(table)
        flags["text"] = re.search(r"give --text (\w+)", str(refusal.value))[1]
    assert read_labelled(table, **flags).columns == {"text": texts, "label": LABELS}


def test_answering_passes_over_other_texts_only_beside_a_column_called_text(write):
    table = ORDINARY | {"reply": REPLIES}
    rows = stream(table | {"text": PROSE}, optional=("text_pair",))
    assert [row["text"] for row in rows] == PROSE
    with pytest.raises(InputError, match="the text could be any of 'review', 'reply'"):
        texts_of(table | {"review": PROSE})
    assert texts_of(table | {"review": PROSE}, keep="reply") == PROSE
    with pytest.raises(InputError, match="'text' holds numbers or ids"):
        texts_of({"text": IDS[0], "body": PROSE})
    assert texts_of(write("a.txt", "17\n18\n")) == ["17", "18"]


def test_texts_with_numbers_in_them_are_texts():
    for texts in (["房间101很好", "等了2天"], ["2 stars", "5 stars"], ["да1", "нет2"]):
        assert read_labelled({"text": texts, "label": LABELS[:2]})["text"] == texts


def test_a_query_that_recurs_is_not_left_out():
    table = {"query": ["green tea", "late post"] * 2, "text": PROSE, "label": [1, 0, 0, 1]}
    with pytest.raises(InputError, match="the texts in 'query' would be left unused"):
        read_labelled(table)


def test_a_models_further_columns_are_no_doubt_where_it_could_not_read_them():
    spans = [[[0, 2, "A"]]] * 4
    assert shown({"text": ["we " + x for x in PROSE], "entities": spans, "note": REPLIES})
    answers = [[{"text": text[:2], "answer_start": 0}] for text in PROSE]
    questions = {"question": REPLIES, "context": PROSE, "answers": answers, "hint": REPLIES[::-1]}
    assert [row.context for row in read_squad(questions)] == PROSE
    pairs = {"premise": PROSE, "hypothesis": REPLIES, "label": LABELS, "reason": REPLIES[::-1]}
    assert read_labelled(pairs)["text_pair"] == REPLIES


def test_the_numbers_of_words_are_never_the_words(write):
    texts = ["We left San Remo", "Snow in Oslo", "Trains to Bergen"]
    assert [text for text, *_ in shown(CASES / "numbered-one-gap.conll")] == texts
    twice = write("a.conll", "s1 1 in O\ns1 3 Oslo B-LOC\n\ns2 1 so O\n")
    assert shown(twice) == [("in Oslo", "Oslo/LOC"), ("so",)]
    bare = write("b.conll", "11 O\n12 B-LOC\n")
    with pytest.raises(InputError, match=r"only numbers or ids.*--text"):
        shown(bare)
    assert shown(bare, text="1") == [("11 12", "12/LOC")]
    with pytest.raises(InputError, match="'tokens' holds numbers or ids"):
        shown(write("a.jsonl", lines_of(tokens=[[11, 12]], tags=[["O", "B-LOC"]])))


def test_a_bracketed_outside_is_not_taken_for_a_plain_tag():
    with pytest.raises(InputError, match=r"line 1: the tag '\[O\]' .*write O.*--labels"):
        shown(CASES / "bracketed-outside.conll")


@pytest.mark.parametrize(
    "tags", ["0 0 B-LOC", "o o LOC", "O b:loc i:loc", "O B.LOC I.LOC", "none B_a I_a", "- - LOC"]
)
def test_tags_that_nearly_fit_a_scheme_stop_unless_they_are_listed(write, tags):
    table = {"tokens": [["in", "San", "Remo"]], "tags": [tags.split()]}
    with pytest.raises(InputError, match="list them all in a file for --labels"):
        shown(table)
    assert shown(table, labels=write("tags", "\n".join(dict.fromkeys(tags.split()))))


def test_parts_of_speech_are_no_near_scheme():
    tags = ["-LRB-", "PRP$", "M", "b", "o", "NN-TL"]
    assert len(shown({"tokens": [[*"abcdef"]], "tags": [tags]})[0]) == 7


def test_a_second_list_of_entity_tags_is_not_passed_over():
    table = {"tokens": [["in", "Oslo"]], "chunks": [["B-PP", "B-NP"]], "ner_tags": [["O", "B-LOC"]]}
    assert read_tagged(table)[0].tags == ("O", "B-LOC")
    with pytest.raises(InputError, match=r"any of 'ner_tags', 'fine'.*--label"):
        read_tagged(table | {"fine": [["O", "B-city"]]})


def test_fasttexts_mark_is_no_part_of_a_label(write):
    scores = [0.25, 0.75, 0.25, 0.5, 0.75, 0.5]
    assert understood(CASES / "fasttext-tab-scores.txt") == ("regression", (), scores)
    rows = ["__label__a __label__b", "__label__a", "__label__b", "__label__a"]
    path = write("a.tsv", "".join(f"{x}\t{y}\n" for x, y in zip(rows, PROSE, strict=True)))
    assert understood(path, text="2") == ("multi-label", ("a", "b"), [[0, 1], [0], [1], [0]])


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("id,text\n1,a\n,\n3,c\n", ["a", "", "c"]),
        ("id,text\n,\n2,b\n\n,\n\n", ["", "b", ""]),
        ("text\na\n\nc\n\n", ["a", "", "c"]),
        ('["a", "", "c"]', ["a", "", "c"]),
        ('[["id", "text"], [1, "a"], [], [3, "c"]]', ["a", "", "c"]),
    ],
)
def test_an_empty_row_gets_an_answer(write, log, content, texts):
    assert texts_of(write("a.json" if content[0] == "[" else "a.csv", content)) == texts
    assert not warnings(log)


def test_an_empty_row_of_a_workbook_gets_an_answer_and_is_not_trained_on(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [["text", "label"], ["a", "x"], [], ["c", "y"]]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert texts_of(tmp_path / "a.xlsx") == ["a", "", "c"]
    assert read_labelled(tmp_path / "a.xlsx")["text"] == ["a", "c"]


def test_an_apostrophe_stays_in_a_csv_that_leaves_other_formulas_bare(write):
    texts = ["@ada hello", "'@ada' she said"]
    assert texts_of(write("a.csv", as_csv([["text"], *zip(texts)]), "utf-8-sig")) == texts


def test_a_text_in_segments_is_named_as_the_cause():
    with pytest.raises(InputError, match="must be whole and in one cell: 'data' holds records"):
        shown(CASES / "text-in-segments.json")


def test_xml_is_named_and_texts_with_tags_are_read(write):
    with pytest.raises(InputError, match="is XML or SGML"):
        read_labelled(write("a.xml", "<rows>\n<row label='a'>Tea, please</row>\n</rows>\n"))
    texts = [f"<p><b>{text}</b></p>" for text in PROSE]
    rows = as_csv(zip(LABELS, texts, strict=True))
    assert read_labelled(write("a.csv", rows))["text"] == texts
    assert texts_of(write("a.txt", "\n".join(texts))) == texts


def test_fasttexts_labels_may_be_a_column_of_a_table(write):
    rows = "".join(f"__label__{x};{y}\n" for x, y in zip(LABELS, PROSE, strict=True))
    assert read_labelled(write("a.txt", rows))["text"] == PROSE


def test_labels_with_no_texts_are_not_trained_on(write):
    with pytest.raises(InputError, match="'text' holds no text"):
        read_labelled(write("a.txt", "__label__a\n__label__b\n"))


def test_a_few_sentences_that_recur_are_not_left_unused():
    claims = ["Climate change is a real concern", "Vaccines should be required for all"]
    texts = [f"I have thought about this for {count} days" for count in range(20)]
    with pytest.raises(InputError, match="'claim' would be left unused"):
        read_labelled({"claim": claims * 10, "text": texts, "label": ["a", "b"] * 10})


def test_columns_in_memory_are_never_joined_in_a_wrong_order():
    texts = pd.Series(["Good tea here", "Bad tea there"])
    labels = pd.Series(["good", "bad"])
    with pytest.raises(InputError, match="A set has no order"):
        read_labelled({"text": set(texts), "label": labels})
    with pytest.raises(InputError, match="same index in different orders"):
        read_labelled({"text": texts, "label": labels[::-1]})
    table = pd.DataFrame({"author": ["Ada Byron", "Li Bai"], "text": texts, "label": labels})
    assert read_labelled(table.set_index("text"))["text"] == list(texts)
