"""Byte-level BPE and Unigram, against the `tokenizers` library."""

import functools
import json

import pytest
import tensorflow as tf
import tokenizers
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_bert_layers as kbl
from keras_bert_layers.text.splitter import word_spans
from tests.data import ROOT
from tests.helpers import published, run_python
from tests.text.test_tokenizer import differences, real_texts

MODELS = {
    "roberta": "FacebookAI/roberta-base",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "minilm": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}


@functools.cache
def both(name):
    ours = published(kbl.Tokenizer.load, MODELS[name])
    theirs = tokenizers.Tokenizer.from_file(hf_hub_download(MODELS[name], "tokenizer.json"))
    theirs.no_padding(), theirs.no_truncation()
    return ours, theirs


@functools.cache
def pieces_of(pipeline):
    return json.loads(pipeline)["model"]["vocab"]


def sorted_out(ours, theirs, texts):
    """Of the texts that differ: those whose splits score the same, and the others."""
    ties, others = [], []
    vocabulary = pieces_of(ours.pipeline)
    for text in differences(ours, theirs, texts):
        ids = ours.tokenize_with_offsets(text)[0][0].numpy().tolist(), theirs.encode(text).ids[1:-1]
        if ids[0] != ids[1] and isinstance(vocabulary, list):
            spelled, scores = zip(
                *(
                    ("".join(vocabulary[i][0] for i in x), sum(vocabulary[i][1] for i in x))
                    for x in ids
                ),
                strict=True,
            )
            tie = spelled[0] == spelled[1] and scores[0] == pytest.approx(scores[1], abs=1e-3)
            (ties if tie else others).append(text)
        # The library's offsets slip by one when its map deletes a text's first character.
        elif ids[0] != ids[1] or not (
            theirs.normalizer and theirs.normalizer.normalize_str(text[0]) == ""
        ):
            others.append(text)
    return ties, others


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_real_text_in_thirty_languages(name):
    ties, others = sorted_out(*both(name), real_texts())
    print(f"{len(ties)} ties in {len(real_texts())} texts")
    assert others == [] and len(ties) < len(real_texts()) / 200


@pytest.mark.slow
@pytest.mark.parametrize("name", ["roberta", "xlm-r"])
def test_every_code_point(name):
    characters = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
    texts = ["a" + " a".join(characters[at : at + 500]) for at in range(0, len(characters), 500)]
    assert sorted_out(*both(name), texts)[1] == []


FRAGMENTS = st.one_of(
    st.text(max_size=6),
    st.text("aAeé\u0301\u0323\u00a0\u200d\0 \t\r\n'中，ªﬁ½▁1\ufffd", max_size=8),
    st.sampled_from(["<mask>", " <mask>", "</s>", "<ma", "'s", "'ll", "'r", "  ", "able", "👍🏽"]),
)
TEXTS = st.lists(st.lists(FRAGMENTS, max_size=8).map("".join), max_size=20)


@pytest.mark.parametrize("name", ["roberta", "xlm-r"])
@settings(max_examples=40)
@given(texts=TEXTS)
def test_random_unicode(name, texts):
    assert sorted_out(*both(name), texts)[1] == []


def variant(name, folder, **stages):
    content = json.loads(both(name)[0].pipeline) | stages
    (folder / "tokenizer.json").write_text(json.dumps(content))
    return kbl.Tokenizer.load(folder), tokenizers.Tokenizer.from_str(json.dumps(content))


SPACED = ["Tea  is hot ", " tea\n", "", " ", "it's <mask> now", "茶。"]


def test_a_space_in_front_and_the_older_pair_of_files(tmp_path):
    words = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}
    ours, theirs = variant("roberta", tmp_path, pre_tokenizer=words)
    assert ours.tokenize_with_offsets(SPACED)[0].to_list() == [
        x.ids[1:-1] for x in theirs.encode_batch(SPACED)
    ]
    assert [x.to_list() for x in ours.tokenize_with_offsets("Tea is")[1:]] == [[[0, 4]], [[3, 6]]]
    (tmp_path / "tokenizer.json").unlink()
    theirs.model.save(str(tmp_path))
    assert differences(kbl.Tokenizer.load(tmp_path), both("roberta")[1], SPACED) == []


@pytest.mark.slow
def test_unigram_that_parts_words_only_at_spaces(tmp_path):
    content = json.loads(both("xlm-r")[0].pipeline)
    runs = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
    stages = {"normalizer": {"type": "Sequence", "normalizers": [content["normalizer"], runs]}}
    ours, theirs = variant(
        "xlm-r", tmp_path, **stages, pre_tokenizer=content["pre_tokenizer"]["pretokenizers"][-1]
    )
    assert ours.tokenize_with_offsets(SPACED)[0].to_list() == [
        x.ids[1:-1] for x in theirs.encode_batch(SPACED)
    ]


@pytest.mark.parametrize("max_length", [7, 12])
def test_pairs_have_two_separators_and_one_segment(max_length):
    ours, theirs = both("roberta")
    theirs = tokenizers.Tokenizer.from_str(theirs.to_str())
    theirs.enable_truncation(max_length)
    theirs.enable_padding(pad_id=1)
    pairs = [(" a" * first, " b" * second) for first in range(1, 9) for second in range(1, 9)]
    found, expected = (
        ours(*zip(*pairs, strict=True), max_length=max_length),
        theirs.encode_batch(pairs),
    )
    assert found["token_ids"].numpy().tolist() == [row.ids for row in expected]
    assert not found["segment_ids"].numpy().any()


@pytest.mark.parametrize("name", ["roberta", "xlm-r"])
def test_words_end_at_punctuation_and_typed_special_tokens_can_be_text(name):
    ours, text = both(name)[0], "Zoë left Köln, (then) 北京。"
    _, starts, ends = word_spans(ours.split([text], special_tokens=False))
    words = [text[start:end] for start, end in zip(starts, ends, strict=True)]
    assert words[:7] == ["Zoë", "left", "Köln", ",", "(", "then", ")"] and words[-1] == "。"
    [batch] = tf.data.Dataset.from_tensors([b"a </s> \xff"]).map(
        lambda x: ours(x, special_tokens=False)
    )
    assert batch["token_ids"].numpy().tolist()[0].count(ours.special.sep) == 1


def test_many_words_are_cut_as_few_are():
    assert differences(*both("roberta"), ["Zoë's tea is 好. " * 20_000, "", "tea"]) == []


@pytest.mark.slow
def test_a_very_long_word_takes_little_memory():
    """SentencePiece's op aborts the process if it runs out. In one call it took 1,300 MB here."""
    code = """
        import resource, sys, keras_bert_layers as kbl
        tokenizer = kbl.Tokenizer.load(sys.argv[1])
        short = tokenizer("茶" * 100)["token_ids"]
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        assert (tokenizer("茶" * 2_000_000)["token_ids"] == short).numpy().all()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before >> 10)
    """
    assert int(run_python(code, ROOT / "tests/checkpoints/cases/roberta-pad-zero")) < 800


def test_lower_casing_is_the_librarys(tmp_path):
    ours, theirs = variant("roberta", tmp_path, normalizer={"type": "Lowercase"})
    cased = [c for c in map(chr, range(0x20000)) if c != c.lower() or c != c.upper()]
    assert differences(ours, theirs, [" ".join(cased), "İstanbul ΟΔΟΣ IT'S <mask>", ""]) == []


def test_what_would_not_be_run_is_refused(tmp_path):
    with pytest.raises(kbl.InputError, match=r"tokenizer\.json: Its BPE is not on bytes"):
        variant("roberta", tmp_path, normalizer={"type": "NFKC"})
    with pytest.raises(kbl.InputError, match="Only WordPiece has lowercase"):
        both("roberta")[0].replace(lowercase=True)
