"""Byte-level BPE has tokens of pure white space, which are no part of any word or answer."""

import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.text.splitter import word_spans
from tests.tasks.forcing import force
from tests.text.test_families import ours

LABELS = ["O", "B-LOC", "I-LOC"]
TEXT = "  In   New  \nYork  \n now  "


def encoder():
    tokenizer = ours("modernbert")
    sizes = {"hidden_size": 4, "num_layers": 1, "num_heads": 1, "intermediate_size": 4}
    return kbl.Encoder(kbl.BertConfig(vocab_size=len(tokenizer.vocabulary), **sizes), tokenizer)


def by_text(values, otherwise):
    """A function from ids to the value given for each token's text, without its spaces."""
    texts = ours("modernbert").vocabulary_tensor.numpy()
    table = tf.constant([values.get(text.decode().strip(), otherwise) for text in texts])
    return lambda ids: tf.gather(table, ids)


def test_white_space_is_a_word_of_its_own():
    _, starts, ends = word_spans(ours("modernbert").split([TEXT], special_tokens=False))
    words = [TEXT[start:end] for start, end in zip(starts, ends, strict=True)]
    assert [word for word in words if word.strip()] == TEXT.split()


@pytest.mark.parametrize("tag_of_white", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_its_tag_neither_cuts_nor_makes_an_entity(tag_of_white):
    label = by_text({"New": 1, "York": 2, "": tag_of_white}, 0)
    model = force(kbl.Tagger(encoder(), LABELS), lambda ids: 9 * tf.one_hot(label(ids), 3))
    rows = kbl.predict(model, [TEXT, "New  ", "  ", "", "  York"])
    found = [[entity["text"] for entity in row["entities"]] for row in rows]
    assert found == [["New  \nYork"], ["New"], [], [], ["York"]]
    [row] = kbl.predict(model, words=[["", "In", "", "New", "", "", "York", "now"]])
    assert [row["tags"][index] for index in (1, 3, 6, 7)] == ["O", "B-LOC", "I-LOC", "O"]


def test_it_has_no_tag_in_training():
    model, entity = kbl.Tagger(encoder(), LABELS), {"type": "LOC", "start": 7, "end": 17}
    [(x, y)] = kbl.dataset(model, text=[TEXT], entities=[[entity]], shuffle=False)
    pairs = zip(x["token_ids"].numpy().ravel(), y.numpy().ravel(), strict=True)
    found = [(model.tokenizer.vocabulary[token], LABELS[tag]) for token, tag in pairs if tag >= 0]
    assert found == [("In", "O"), ("New", "B-LOC"), ("York", "I-LOC"), ("Ġnow", "O")]


@pytest.mark.slow
def test_an_answer_neither_starts_nor_ends_with_it():
    start, end = by_text({"": 9.0, "New": 5.0}, 0.0), by_text({"": 9.0, "York": 5.0}, 0.0)
    model = kbl.QuestionAnswerer(encoder())
    force(model, lambda ids: {"start_logits": start(ids), "end_logits": end(ids)})
    rows = kbl.predict(model, question=["Where?"] * 2, context=[TEXT, "  \n"])
    assert [row["answer"] for row in rows] == ["New  \nYork", ""]
