"""Ids and offsets against the `tokenizers` library."""

import functools
import json
import re
from xml.etree import ElementTree

import pytest
import tensorflow as tf
import tokenizers
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_bert_layers as kbl
from tests.data import data_path
from tests.helpers import VOCABULARY, published

MODELS = ["uncased", "cased", "chinese", "multilingual-cased"]


@functools.cache
def ours(model):
    return published(kbl.Tokenizer.load, f"google-bert/bert-base-{model}")


def reference(model):
    ours(model)
    return tokenizers.Tokenizer.from_file(
        hf_hub_download(f"google-bert/bert-base-{model}", "tokenizer.json")
    )


cached_reference = functools.cache(reference)


def differences(tokenizer, other, texts):
    found = zip(*(x.to_list() for x in tokenizer.tokenize_with_offsets(texts)), strict=True)
    expected = other.encode_batch(texts, add_special_tokens=False)
    return [
        text
        for text, (ids, starts, ends), want in zip(texts, found, expected, strict=True)
        if ids != want.ids or list(zip(starts, ends, strict=True)) != want.offsets
    ]


@functools.cache
def real_texts():
    texts = []
    for path in data_path("udhr").glob("*.xml"):
        texts += [text for text in ElementTree.parse(path).getroot().itertext() if text.strip()]
    for path in data_path("xquad").glob("*.json"):
        for article in json.loads(path.read_bytes())["data"]:
            for part in article["paragraphs"]:
                texts += [part["context"], *(qa["question"] for qa in part["qas"])]
    for name in ("tweeteval-emotion", "chnsenticorp", "enwiki"):
        for path in data_path(name).iterdir():
            texts += path.read_text("utf-8").split("\n")
    return texts


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_real_text_in_thirty_languages(model):
    assert len(real_texts()) > 25_000
    assert differences(ours(model), cached_reference(model), real_texts()) == []


@pytest.mark.slow
@pytest.mark.parametrize("model", ["uncased", "multilingual-cased"])
def test_every_code_point(model):
    characters = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
    texts = [" a".join(characters[at : at + 500]) for at in range(0, len(characters), 500)]
    assert differences(ours(model), cached_reference(model), texts) == []


FRAGMENTS = st.one_of(
    st.text(max_size=6),
    st.text("aAé\u0301\u00ad\u200b\0 \t#'中국İß\ufffd", max_size=8),
    st.sampled_from(["[MASK]", "[SEP]", "[mask]", "[MA", "##", "un", "able", "é" * 50, "x" * 51]),
)
TEXTS = st.lists(st.lists(FRAGMENTS, max_size=8).map("".join), max_size=20)


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=30)
@given(texts=TEXTS)
def test_random_unicode(model, texts):
    assert differences(ours(model), cached_reference(model), texts) == []


@pytest.mark.parametrize("max_length", [6, 7, 12, 13])
def test_pairs_lose_tokens_from_the_longer_side(max_length):
    other = reference("uncased")
    other.enable_truncation(max_length)
    other.enable_padding()
    pairs = [("a " * first, "b " * second) for first in range(12) for second in range(12)]
    found = ours("uncased")(*zip(*pairs, strict=True), max_length=max_length)
    expected = other.encode_batch(pairs)
    for name, theirs in [
        ("token_ids", "ids"),
        ("segment_ids", "type_ids"),
        ("padding_mask", "attention_mask"),
    ]:
        assert found[name].numpy().tolist() == [getattr(row, theirs) for row in expected]


def test_added_tokens():
    other, base = reference("uncased"), ours("uncased")
    other.add_tokens(["covid19", "new york", "图书馆", "covid"])
    other.add_special_tokens(["<E1>"])
    added = ["covid19", "new york", "图书馆", "covid"]
    tokenizer = base.replace(
        vocabulary=[*base.vocabulary, *added, "<E1>"], added_tokens=added, verbatim_tokens=["<E1>"]
    )
    texts = ["preCOVID19s covid1", "<E1>New York<e1> [SEP]", "去图书馆吧", "new  york", ""]
    assert differences(tokenizer, other, texts) == []


@pytest.mark.parametrize(
    ("model", "text", "ids"),
    [
        ("uncased", "Snow is [MASK].", [4586, 2003, 103, 1012]),
        ("uncased", "north–south", [2167, 1516, 2148]),
        ("uncased", "Straße ＡＢＣ co\u00adop İstanbul", [2358, 27807, 100, 21859, 9960]),
        ("cased", "May visited the café", [1318, 3891, 1103, 20583]),
        ("chinese", "中国", [704, 1744]),
        ("chinese", "我用GPS导航", [2769, 4500, 100, 2193, 5661]),
    ],
)
def test_known_traps(model, text, ids):
    assert ours(model)(text)["token_ids"].numpy().tolist() == [[101, *ids, 102]]


def test_offsets_count_code_points():
    _, starts, ends = ours("uncased").tokenize_with_offsets(["Zoë  left Köln"])
    assert (starts.to_list(), ends.to_list()) == ([[0, 5, 10]], [[3, 9, 14]])


@pytest.mark.usefixtures("as_the_command")
def test_capitals_unknown_to_the_chinese_vocabulary_bring_a_warning_with_the_remedy(caplog):
    tokenizer = ours("chinese")
    assert tokenizer.replace(lowercase=True)("我用GPS导航")["token_ids"][0, 3] == 8434
    config = kbl.BertConfig(vocab_size=21128, hidden_size=4, num_layers=1, num_heads=1)
    kbl.dataset(kbl.Classifier(kbl.Encoder(config, tokenizer), 2), text=["我用GPS导航"], labels=[0])
    assert re.search(r"20.0% of the tokens are \[UNK\].*--lowercase", caplog.text)


def test_typed_special_tokens_can_be_plain_text():
    tokenizer = kbl.Tokenizer(VOCABULARY)
    ids = tokenizer("a [SEP] b", special_tokens=False)["token_ids"].numpy()[0]
    assert " ".join(VOCABULARY[i] for i in ids) == "[CLS] a [ s ##e ##p ] b [SEP]"


def test_it_runs_in_a_dataset_and_survives_invalid_bytes():
    texts = tf.data.Dataset.from_tensor_slices([b"tea\xff tea", b""]).batch(2)
    [batch] = texts.map(kbl.Tokenizer(VOCABULARY))
    assert batch["padding_mask"].numpy().tolist() == [[1, 1, 1, 1], [1, 1, 0, 0]]


def test_mistakes_are_named():
    with pytest.raises(kbl.InputError, match=r"lacks \[MASK\]"):
        kbl.Tokenizer(VOCABULARY[:4])
    with pytest.raises(kbl.InputError, match="Row 1 is None"):
        kbl.Tokenizer(VOCABULARY)(["a", None])
    with pytest.raises(kbl.InputError, match="2 rows, but text_pair has 1"):
        kbl.Tokenizer(VOCABULARY)(["a", "b"], ["c"])
