import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from keras_bert_layers.errors import InputError
from tests.data import data_path
from tests.reading import read_entities

FILES = Path(__file__).with_name("tagged")


def shown(path, **options):
    """Each text, followed by its entities."""
    return [
        (row.text, *(f"{row.text[a:b]}/{kind}" for kind, a, b in row.entities))
        for row in read_entities(path, **options)
    ]


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("sentence-per-line.tsv", 12, ("我在北京上学", "北京/LOC")),
        ("suffix-tags.conll", 12, ("我在北京上学", "北京/LOC")),
        ("char-position.conll", 12, ("我在北京上学", "北京/LOC")),
        ("word-slash-tag.txt", 3, ("我在北京上学", "北京/ns")),
        ("word-per-row.csv", 2, ("We left Oslo", "Oslo/LOC")),
        ("sentence-id.tsv", 2, ("Ada left", "Ada/PER")),
        ("tag-first.bio", 2, ("what movies bruce willis", "bruce willis/ACTOR")),
        ("blank-token.conll", 1, ("北京 好", "北京/LOC")),
        ("spans-doccano.jsonl", 2, ("We left Oslo.", "Oslo/LOC")),
        ("spans-spacy.json", 2, ("We left Oslo.", "Oslo/LOC")),
        (
            "spans-label-studio.json",
            1,
            ("Ines Varga works at Harbour Bank in Lisbon.", "Ines Varga/PER", "Lisbon/LOC"),
        ),
    ],
)
def test_layouts_that_people_have(name, count, first, log):
    rows = shown(FILES / name)
    assert (len(rows), rows[0]) == (count, first)
    assert ("WARNING" in log.text) == (name == "blank-token.conll")


@pytest.mark.parametrize(
    "content",
    [
        "in San Remo\tO B-LOC I-LOC\nso on\tO O\n",
        "in\x02San\x02Remo\tO\x02B-LOC\x02I-LOC\nso\x02on\tO\x02O\n",
        "in/O San/B-LOC Remo/I-LOC\nso/O on/O\n",
        "7\tin\tO\n7\tSan\tB-LOC\n7\tRemo\tI-LOC\n8\tso\tO\n8\ton\tO\n",
        "word,tag\nin,O\nSan,B-LOC\nRemo,I-LOC\n,\nso,O\non,O\n",
        "text_a\tlabel\nin\x02San\x02Remo\tO\x02B-LOC\x02I-LOC\nso\x02on\tO\x02O\n",
        "doc_id,sentence_id,word,tag\n1,1,in,O\n1,1,San,B-LOC\n1,1,Remo,I-LOC\n2,1,so,O\n2,1,on,O",
        'sentence,word_labels\nin San Remo,"O,B-LOC,I-LOC"\nso on,"O,O"\n',
        "tokens,tags\n['in' 'San' 'Remo'],['O' 'B-LOC' 'I-LOC']\n['so' 'on'],['O' 'O']\n",
        "sep=,\nExported today,\n\nsentence,tags\nin San Remo,O B-LOC I-LOC\nso on,O O\n",
        "sentence,tags\nin San Remo,O B-LOC I-LOC\nso on,O O\n",
        "tokens,ner_tags\n\"['in', 'San', 'Remo']\",\"['O', 'B-LOC', 'I-LOC']\"\n"
        "\"['so', 'on']\",\"['O', 'O']\"\n",
        '{"text": "in San Remo", "labels": ["O", "B-LOC", "I-LOC"]}\n'
        '{"text": "so on", "labels": ["O", "O"]}',
    ],
)
def test_words_and_tags_read_the_same_however_they_are_laid_out(write, content):
    assert shown(write("a.txt", content), encoding="utf-8") == [
        ("in San Remo", "San Remo/LOC"),
        ("so on",),
    ]


def as_csv(rows):
    out = io.StringIO()
    csv.writer(out).writerows([("text", "entities"), *((t, json.dumps(e)) for t, e in rows)])
    return out.getvalue()


def lines(make):
    return lambda rows: "\n".join(json.dumps(make(*row)) for row in rows)


def objects(entities, *keys):
    return [dict(zip(keys, entity, strict=True)) for entity in entities]


def label_studio(text, entities):
    def units(at):
        return len(text[:at].encode("utf-16-le")) // 2

    values = [
        {"value": {"start": units(a), "end": units(b), "text": text[a:b], "labels": [kind]}}
        for a, b, kind in entities
    ]
    return {"data": {"text": text}, "annotations": [{"result": [*values, {"type": "relation"}]}]}


def cluener(text, entities):
    return {"text": text, "label": {k: {text[a:b]: [[a, b - 1]]} for a, b, k in entities}}


FORMS = [
    as_csv,
    lines(cluener),
    lines(lambda t, e: {"id": 1, "text": t, "label": e}),
    lines(lambda t, e: {"text": t, "entities": objects(e, "start_offset", "end_offset", "label")}),
    lines(
        lambda t, e: {
            "text": t,
            "tokens": [{"id": 0}],
            "spans": objects(e, "start", "end", "label"),
        }
    ),
    lambda rows: json.dumps([[text, {"entities": entities}] for text, entities in rows]),
    lambda rows: json.dumps([label_studio(*row) for row in rows], indent=1),
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(
    st.lists(st.tuples(st.text('a 杭😀,"\n', max_size=5), st.booleans()), min_size=1, max_size=4)
)
def test_spans_come_back_from_every_tool(write, drawn):
    rows = [(f"{x} Köln é", [[len(x) + 1, len(x) + 5, "LOC"]] * has) for x, has in drawn]
    rows += [("Zoë", [[0, 3, "PER"]])]
    expected = [(text, *(f"{text[a:b]}/{kind}" for a, b, kind in found)) for text, found in rows]
    for form in FORMS:
        path = write("a.txt", form(rows))
        try:
            assert shown(path) == expected
        except InputError as refusal:
            assert "😀" in str(drawn) and "--offsets" in str(refusal)
            assert shown(path, offsets="code-points") == expected


def test_what_is_left_out_is_counted_with_its_line(write, log):
    rows = [
        {"text": "in Oslo", "spans": [{"start": 3, "end": 7, "label": "LOC"}], "answer": "reject"},
        {"text": "in Oslo", "spans": [{"start": 0, "end": 4, "label": "LOC", "text": "Oslo"}]},
        {"text": "Rome", "spans": [{"start": 0, "end": 4, "label": "LOC"}]},
    ]
    assert shown(write("a.jsonl", "\n".join(map(json.dumps, rows)))) == [("Rome", "Rome/LOC")]
    assert "1 left out, as the annotator did not accept them: 'in Oslo' (line 1)" in log.text
    assert (
        "1 left out, as the offsets of an entity do not match the text: 'Oslo' (line 2)" in log.text
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"text": "a b", "label": [[0, "x", "LOC"]]}', r"line 1: each entity must be \[start"),
        ('{"entities": [{"start": 0, "end": 1, "type": "A"}]}\n' * 2, "with --keep text"),
        ('{"text": "a b", "label": [[0, 1, "B-A"]]}', "line 1: 'B-A' is a word's tag"),
        ("text,label\nA fine film,good\nA dull film,bad\n", "one label for each text"),
        ("a b c\tO O\nd e\tO O\n", "line 1: there are 3 tokens but 2 tags"),
    ],
)
def test_what_cannot_be_read_says_why(write, content, message):
    with pytest.raises(InputError, match=message):
        shown(write("a.txt", content))


@pytest.mark.parametrize(
    "content",
    [
        "1\tAda\tB-PER\tO\n2\tleft\tO\tO\n",
        '{"text": "Ada", "entities": [], "label": [[0, 3, "A"]]}',
    ],
)
def test_a_second_column_of_entities_is_not_passed_over(write, content):
    with pytest.raises(InputError, match=r"could (both )?be .*--label"):
        shown(write("a.txt", content))
    assert shown(write("a.txt", content), label="3")[0][1] in ("Ada/PER", "Ada/A")


def test_an_entitys_own_text_shows_an_inclusive_end(write):
    row = {
        "text": "在北京市",
        "spans": [{"start": 1, "end": 3, "type": "LOC", "mention": "北京市"}],
    }
    assert shown(write("a.jsonl", json.dumps(row))) == [("在北京市", "北京市/LOC")]


@pytest.mark.parametrize(
    ("name", "texts", "entities"),
    [("cluener/dev.json", 1343, 3072), ("genia/test.jsonl", 1732, 5119)],
)
def test_public_sets_have_every_entity(name, texts, entities):
    rows = shown(data_path(name))
    assert (len(rows), sum(len(row) - 1 for row in rows)) == (texts, entities)
