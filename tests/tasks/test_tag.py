import re

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import f1_score

import keras_bert_layers as kbl
from keras_bert_layers.data.formats.spans import Entity
from keras_bert_layers.layers.tags import marks_spans
from keras_bert_layers.metrics.entities import entity_scores
from keras_bert_layers.tasks.tag import schemes
from keras_bert_layers.tasks.tag.task import Tag
from keras_bert_layers.tasks.tag.words import join_words, joined
from tests.data import ROOT
from tests.helpers import VOCABULARY, randomised, small_encoder
from tests.reading import read_entities, rows_for
from tests.tasks.forcing import by_token, force

LABELS = ["O", "B-DATE", "I-DATE", "B-LOC", "I-LOC"]
WORDS = ["Due", "2031-04-09", "\u200b", "in", "Oslo"]
TAGS = ["O", "B-DATE", "O", "O", "B-LOC"]


def forced(tags, labels=LABELS, **options):
    label = by_token({token: labels.index(tag) for token, tag in tags.items()})
    model = kbl.Tagger(small_encoder(), labels, **options)
    return force(model, lambda ids: 9 * tf.one_hot(label(ids), len(labels)))


def targets(words, tags, **options):
    model = kbl.Tagger(small_encoder(), LABELS, **options)
    [(x, y)] = kbl.dataset(model, words=[words], tags=[tags], shuffle=False)
    pairs = zip(x["token_ids"].numpy().ravel(), y.numpy().ravel(), strict=True)
    return [f"{VOCABULARY[token]}/{LABELS[label]}" for token, label in pairs if label >= 0]


def test_labels_line_up_with_words_even_one_with_no_token():
    date = ["2/B-DATE", "-/I-DATE", "0/I-DATE", "-/I-DATE", "0/I-DATE"]
    assert targets(WORDS, TAGS) == ["due/O", *date, "in/O", "oslo/B-LOC"]
    model = forced({"2": "B-DATE", "-": "I-DATE", "0": "I-DATE", "oslo": "B-LOC"})
    [row] = kbl.predict(model, words=[WORDS])
    assert row["tags"] == TAGS
    assert [entity["text"] for entity in row["entities"]] == ["2031-04-09", "Oslo"]


@pytest.mark.parametrize(
    "tags",
    ["O B-LOC I-LOC B-LOC", "O I-LOC I-LOC B-LOC", "O B-LOC E-LOC S-LOC", "O B_LOC L_LOC U_LOC"],
)
def test_every_scheme_gives_the_same_targets_for_chinese_characters(tags):
    assert targets(list("在杭州中"), tags.split()) == ["在/O", "杭/B-LOC", "州/I-LOC", "中/B-LOC"]


def test_a_long_sentence_is_windowed_for_training():
    found = targets(["a"] * 49 + ["Oslo"], ["O"] * 49 + ["B-LOC"], max_length=16)
    assert found[-1] == "oslo/B-LOC"
    assert len(found) >= 50


def test_entities_across_window_edges_are_found_once_at_their_offsets():
    text = "é  杭州中国 in Oslo. " * 190  # 1,520 tokens
    tags = {"杭": "B-LOC", "州": "I-LOC", "中": "I-LOC", "国": "I-LOC"}
    rows = kbl.predict(forced(tags, max_length=37), ["", text, "杭", "州"])
    assert [(e["start"], e["end"]) for e in rows[1]["entities"]] == [
        (3 + 17 * n, 7 + 17 * n) for n in range(190)
    ]
    assert {e["text"] for e in rows[1]["entities"]} == {"杭州中国"}
    assert [len(row["entities"]) for row in rows] == [0, 190, 1, 1]


def test_plain_tags_name_each_word_and_bioes_models_answer_in_bioes():
    model = forced({"good": "ADJ"}, ["NOUN", "ADJ"])
    assert kbl.predict(model, words=[["good", "good", "tea"]])[0]["tags"] == ["ADJ", "ADJ", "NOUN"]
    model = forced({"a": "M-X", "b": "E-X"}, ["O", "B-X", "M-X", "E-X", "S-X"])
    assert kbl.predict(model, words=[list("aabbc")])[0]["tags"] == ["B-X", "M-X", "E-X", "S-X", "O"]


def test_a_random_model_never_emits_an_invalid_sequence():
    model = randomised(kbl.Tagger(small_encoder(), LABELS), seed=3)
    [row] = kbl.predict(model, words=[VOCABULARY[5:60]])
    inside = [(a, b) for a, b in zip(["O", *row["tags"]], row["tags"], strict=False) if b[0] == "I"]
    assert inside
    assert all(before[2:] == tag[2:] for before, tag in inside)


def tag_scores(actual, predicted):
    return entity_scores(zip(*(map(schemes.entities, x) for x in (actual, predicted)), strict=True))


def test_a_partly_right_entity_scores_nothing():
    assert tag_scores([["B-ORG", "I-ORG", "O"]], [["B-ORG", "O", "O"]])["f1"] == 0


SOME_TAG = st.sampled_from(
    ["O", *(f"{p}-{kind}" for p in "BIES" for kind in ("A", "creative-work"))]
)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(
    st.lists(
        st.lists(st.tuples(SOME_TAG, SOME_TAG), min_size=1, max_size=8), min_size=1, max_size=4
    )
)
def test_entity_f1_is_seqevals(sentences):
    actual, predicted = ([[pair[side] for pair in row] for row in sentences] for side in (0, 1))
    assert tag_scores(actual, predicted)["f1"] == pytest.approx(f1_score(actual, predicted))


def test_parts_of_speech_are_not_mistaken_for_a_scheme():
    assert not marks_spans(["NN", "IN", "-LRB-"])
    assert marks_spans(["PER", "LOC", "O"])
    assert marks_spans(["B", "M", "E", "S"])


def test_an_unseen_or_mistyped_tag_is_reported_with_its_line(tmp_path):
    path = tmp_path / "dev.conll"
    path.write_text("in O\nOslo b-loc\n\nZoë B-PER\n")
    with pytest.raises(kbl.InputError, match=r"dev\.conll, line 4: the tag 'B-PER'"):
        kbl.evaluate(forced({}), path)


def suited_to(path, **options):
    return Tag().suited_to(rows_for(Tag(), path), options)


def test_a_part_of_speech_named_o_stays_and_numbers_need_names(tmp_path):
    path = tmp_path / "train.conll"
    path.write_text("水 n\n哗哗 o\n流 v\n", "utf-8")
    assert suited_to(path).labels == ["n", "o", "v"]
    path = tmp_path / "train.jsonl"
    path.write_text('{"tokens": ["in", "Oslo"], "ner_tags": [0, 5]}\n')
    with pytest.raises(kbl.InputError, match="the tags are numbers"):
        suited_to(path)


def test_a_sentence_must_be_a_list_of_words():
    with pytest.raises(kbl.InputError, match="a list for each sentence"):
        kbl.predict(forced({}), words=["in", "Oslo"])


def test_a_given_word_takes_the_tag_of_its_first_token_whole():
    model = forced({"a": "B-LOC", "b": "B-LOC", "oslo": "I-LOC"})
    [row] = kbl.predict(model, words=[["a-b", "Oslo", "in", "c.a"]])
    assert row["tags"] == ["B-LOC", "I-LOC", "O", "O"]
    assert [entity["text"] for entity in row["entities"]] == ["a-b Oslo"]
    [row] = kbl.predict(model, "a-b Oslo")
    assert [entity["text"] for entity in row["entities"]] == ["a", "b Oslo"]


@given(st.lists(st.text("a1 \t-杭\u200b", max_size=3), max_size=6))
def test_words_are_joined_alike_in_python_and_in_the_graph(words):
    words = [word.replace("\t", " ") for word in words]
    assert joined(tf.constant(["\t".join(words)]))[0][0].numpy().decode() == join_words(words)[0]


@pytest.mark.parametrize("filler", ["PAD", "UNK", "X", "[CLS]", "<pad>"])
def test_labels_for_tokens_that_are_no_words_leave_entities_whole(filler):
    model = forced({"snow": "B-LOC", "oslo": "I-LOC", "in": filler}, [*LABELS, filler])
    [row] = kbl.predict(model, "in Snow Oslo")
    assert [(e["type"], e["text"]) for e in row["entities"]] == [("LOC", "Snow Oslo")]


def labelled(model, **columns):
    [(x, y)] = kbl.dataset(model, **columns, shuffle=False)
    pairs = zip(x["token_ids"].numpy().ravel(), y.numpy().ravel(), strict=True)
    return " ".join(f"{VOCABULARY[t]}/{model.labels[n]}" for t, n in pairs if n >= 0)


@pytest.mark.parametrize(
    "entity", [(3, 7, "LOC"), [2, 8, "LOC"], {"start": 3, "end": 7, "type": "LOC", "score": 0.9}]
)
def test_spans_give_the_targets_that_words_and_tags_do(entity):
    model = kbl.Tagger(small_encoder(), LABELS)
    assert labelled(model, text=["in Oslo ."], entities=[[entity]]) == "in/O oslo/B-LOC ./O"
    table = {"text": ["in Oslo ."], "entities": [[entity]]}
    assert labelled(model, table=table) == "in/O oslo/B-LOC ./O"


@pytest.mark.parametrize(
    ("entities", "targets", "cause"),
    [
        ([(0, 9, "LOC"), (5, 9, "DATE")], "snow/B-LOC oslo/I-LOC a/O", "overlap a longer one"),
        ([(5, 7, "LOC")], "snow/O a/O", "inside a token"),
        ([(11, 12, "LOC")], "snow/O oslo/O", "inside a word"),
    ],
)
def test_an_entity_that_cannot_be_learned_is_counted(entities, targets, cause, caplog):
    model = kbl.Tagger(small_encoder(), LABELS, inside_words=False)
    assert labelled(model, text=["snow oslo a1"], entities=[entities]) == targets
    assert re.search(rf"1 left out, as .*{cause}.*\(row 0\)", caplog.text)


def test_a_text_with_a_span_that_does_not_fit_it_is_left_out(caplog):
    columns = {"text": ["snow oslo", "tea"], "entities": [[(5, 70, "LOC")], []]}
    assert labelled(kbl.Tagger(small_encoder(), LABELS), **columns) == "tea/O"
    assert re.search(r"1 left out, as .*do not match the text.*\(row 0\)", caplog.text)


def test_entities_inside_words_make_every_token_take_a_tag():
    path = ROOT / "tests/files/tagged/mid-word.conll"
    model, [row] = kbl.Tagger(small_encoder(), **suited_to(path).options()), read_entities(path)
    found = labelled(model, text=[row.text], entities=[[e._asdict() for e in row.entities]])
    assert "a/B-BRAND ##b/I-BRAND ##1/B-MODEL ##2/I-MODEL" in found
    model = forced({"##1": "B-DATE", "##2": "I-DATE"}, inside_words=True)
    assert [e["text"] for e in kbl.predict(model, "杭no12州")[0]["entities"]] == ["12"]


def test_recall_of_nested_entities_counts_only_those_inside_another():
    gold = [Entity("A", 0, 9), Entity("B", 0, 9), Entity("A", 0, 3), Entity("A", 5, 9)]
    gold += [Entity("A", 8, 12)]
    assert entity_scores([(gold, gold[:3])])["nested_recall"] == 0.5
