"""The tokenizers of ModernBERT, MPNet, DeBERTa and ALBERT, against the `tokenizers` library."""

import base64
import functools
import json
import shutil
import time
import unicodedata
from pathlib import Path

import pytest
import tensorflow as tf
import tokenizers
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, normalizers, processors

import keras_bert_layers as kbl
from keras_bert_layers.checkpoints.formats.huggingface_tokenizer import write
from keras_bert_layers.io.model_files import needed
from keras_bert_layers.serving.inspection import STOCK_OPS
from keras_bert_layers.text.characters import characters_of, decompositions
from keras_bert_layers.text.code_points import decode, encode
from keras_bert_layers.text.composition import Composition
from keras_bert_layers.text.flat import Characters
from keras_bert_layers.text.sentencepiece import _field
from tests.helpers import VOCABULARY, published, slow_except
from tests.text.test_pipelines import pieces_of
from tests.text.test_tokenizer import differences, real_texts

MODELS = {
    "modernbert": "answerdotai/ModernBERT-base",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "deberta": "cross-encoder/nli-deberta-v3-xsmall",
    "albert": "albert/albert-base-v2",
}
EACH = ["modernbert", "mpnet", "albert", pytest.param("deberta", marks=pytest.mark.slow)]
STRIP = normalizers.Strip(left=False, right=True)


@functools.cache
def ours(name):
    return published(kbl.Tokenizer.load, MODELS[name])


def file_of(name, file="tokenizer.json"):
    ours(name)
    return Path(hf_hub_download(MODELS[name], file))


def reference(name):
    """The library's tokenizer, with the steps that transformers gives it."""
    theirs = tokenizers.Tokenizer.from_file(str(file_of(name)))
    theirs.no_padding(), theirs.no_truncation()
    if name == "deberta":
        _, mapped, spaces = (theirs.normalizer[index] for index in range(3))
        theirs.normalizer = normalizers.Sequence([mapped, STRIP, spaces])
    return theirs


theirs = functools.cache(reference)


def other_ids(tokenizer, other, texts):
    """The texts whose ids differ. Every token must also lie in its text, in order."""
    found = zip(*(x.to_list() for x in tokenizer.tokenize_with_offsets(texts)), strict=True)
    expected, differing = other.encode_batch(texts, add_special_tokens=False), []
    for text, (ids, starts, ends), want in zip(texts, found, expected, strict=True):
        assert all(0 <= a <= b <= len(text) for a, b in zip(starts, ends, strict=True)), text
        assert starts == sorted(starts) and ends == sorted(ends), text
        differing += [text] * (ids != want.ids)
    return differing


def is_tie(name, text):
    """Whether two Unigram splits spell the same and score the same."""
    both = ours(name)(text, max_length=10**6)["token_ids"][0].numpy(), theirs(name).encode(text).ids
    a, b = ([pieces_of(ours(name).pipeline)[index] for index in ids] for ids in both)
    (spelled, scores), (other, other_scores) = zip(*a, strict=True), zip(*b, strict=True)
    same_score = sum(scores) == pytest.approx(sum(other_scores), abs=1e-3)
    return same_score and "".join(spelled) == "".join(other)


@functools.cache
def is_space(name, character):
    return theirs(name).normalizer.normalize_str(f"0{character}0") == "0 0"


def without_spaces(name, text, start, end):
    """A token's place, without what is normalised to a space at its ends."""
    kept = [at for at in range(start, end) if not is_space(name, text[at])]
    return kept[:1], kept[-1:]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_real_text_in_thirty_languages(name):
    differing = other_ids(ours(name), theirs(name), real_texts())
    print(f"{len(differing)} ties in {len(real_texts())} texts")
    assert len(differing) < (len(real_texts()) / 500 if name in ("albert", "deberta") else 1)
    assert [text for text in differing if not is_tie(name, text)] == []


@pytest.mark.parametrize("name", slow_except(MODELS, sample=["modernbert", "albert"]))
def test_offsets_in_real_text(name):
    """They are the library's, less spaces, wherever no characters are joined into one."""
    joined = {"modernbert": lambda x: not unicodedata.is_normalized("NFC", x)}.get(
        name, lambda x: name == "albert" and ("''" in x or "``" in x)
    )
    texts = [text for text in real_texts() if not joined(text)]
    found = zip(*(x.to_list() for x in ours(name).tokenize_with_offsets(texts)), strict=True)
    expected = theirs(name).encode_batch(texts, add_special_tokens=False)
    for text, (ids, starts, ends), want in zip(texts, found, expected, strict=True):
        # The library's offsets slip by one when its map deletes a text's first character.
        if ids != want.ids or not theirs(name).normalizer.normalize_str(text[:1]):
            continue
        for index, start, end, place in zip(ids, starts, ends, want.offsets, strict=True):
            if ours(name).vocabulary[index] != "▁":  # which we place at its word's first character
                wanted = without_spaces(name, text, *place)
                assert without_spaces(name, text, start, end) == wanted, text
            assert start == end or text[start] != " ", text


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_code_point(name):
    characters = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
    texts = ["a" + " a".join(characters[at : at + 500]) for at in range(0, len(characters), 500)]
    assert [x for x in other_ids(ours(name), theirs(name), texts) if not is_tie(name, x)] == []


@pytest.mark.slow
def test_modernberts_merges_make_each_of_its_pieces():
    texts = [theirs("modernbert").decode([index]) for index in range(50_280)]
    texts += [a + b for a, b in zip(texts, reversed(texts), strict=True)]
    assert other_ids(ours("modernbert"), theirs("modernbert"), texts) == []


JOINING = (
    "ae\u0301\u0323\u0302\u0334\u0345é\u1100\u1161\u11a8가\u0958\u212b\u0f73\u0cc6\u0cc2\u0cd5"
)
TYPED = ["[MASK]", "<mask>", "[UNK]", "</s>", "[unused1]", "''", "``", "'s", "  ", " " * 25]
FRAGMENTS = st.one_of(
    st.text(max_size=6),
    st.text(JOINING, max_size=6),
    st.text("Aİ\u00a0\u200b\x85\0 \t\n'`中，ﬁ½▁1", max_size=8),
    st.sampled_from(TYPED),
)
AWKWARD = [
    " Zoë's  ``TEA''\n\n",
    "a [UNK] b  [MASK] c",
    "a\x85b\x85",
    "e\u0302\u0323 ▁▁ ﬁn",
    "",
    " ",
]


@pytest.mark.parametrize("name", EACH)
@settings(max_examples=6)
@given(texts=st.lists(st.lists(FRAGMENTS, max_size=8).map("".join), min_size=20, max_size=30))
def test_random_unicode(name, texts):
    assert [x for x in other_ids(ours(name), theirs(name), texts) if not is_tie(name, x)] == []


composition = functools.cache(Composition)


def check_nfc(texts):
    text = composition()(Characters.of(decode(tf.constant(texts, tf.string))))
    found = [row.decode() for row in encode(text.codes, text.splits).numpy()]
    assert found == [*map(normalizers.NFC().normalize_str, texts)]


def test_nfc_of_all_that_decomposes_and_of_every_pair_of_marks():
    marks = characters_of("reorders")
    check_nfc([f"{c}{parts}\u0323" for c, parts in decompositions("NFD").items()])
    check_nfc(["".join(f"a{first}{second}" for second in marks) for first in marks[::3]])


@settings(max_examples=50)
@given(texts=st.lists(st.text(JOINING + "α\u0313\u0300o\u031b", max_size=8), max_size=30))
def test_nfc_of_random_marks(texts):
    check_nfc(texts)


@pytest.mark.parametrize(
    ("name", "text", "parts"),
    [
        ("modernbert", "a cafe\u0301   is  [MASK]", ["a", "cafe\u0301", "", "is", "[MASK]"]),
        ("deberta", " The  ﬁlm", ["The", "ﬁlm"]),
        ("albert", "Café''s", ["Café", "''", "s"]),
    ],
)
def test_offsets_slice_the_text_as_it_was_typed(name, text, parts):
    _, [starts], [ends] = ours(name).tokenize_with_offsets(text)
    assert [text[start:end] for start, end in zip(starts, ends, strict=True)] == parts


@pytest.mark.parametrize("name", EACH)
def test_pairs_are_laid_out_as_in_the_file_and_survive_saving(name, tmp_path):
    tokenizer, pairs = ours(name), [("Good  tea", "Yes [MASK] <mask>"), ("Tea", "is hot")]
    write(tokenizer, tmp_path, "DebertaV2Tokenizer")
    assert kbl.Tokenizer.load(tmp_path) == tokenizer
    assert kbl.Tokenizer.from_config(json.loads(json.dumps(tokenizer.get_config()))) == tokenizer
    saved = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    for pair in pairs:
        found = tokenizer(*pair)
        for expected in theirs(name).encode(*pair), saved.encode(*pair):
            assert found["token_ids"][0].numpy().tolist() == expected.ids
            assert found["segment_ids"][0].numpy().tolist() == expected.type_ids
    names = json.loads((tmp_path / "tokenizer_config.json").read_text())["model_input_names"]
    assert ("token_type_ids" in names) == (name in ("albert", "deberta"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["modernbert", "deberta", "albert"])
def test_the_graph_has_stock_ops_and_no_text_makes_it_slow(name):
    function = tf.function(lambda texts: ours(name)(texts), autograph=False)
    traced = function.get_concrete_function(tf.TensorSpec([None], tf.string))
    graph = traced.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    assert {node.op for node in nodes} - STOCK_OPS == set()
    assert traced(tf.constant([], tf.string))["token_ids"].shape[0] == 0
    start = time.process_time()
    long = ["a" + "\u0301\u0323" * 50_000, " " * 100_000 + "[MASK]", "'" * 100_000, b"\xff\xcc"]
    traced(tf.constant(long))
    assert time.process_time() - start < 10


def test_a_config_has_the_newer_fields_only_when_they_are_set():
    assert not {"special_tokens", "two_separators"} & kbl.Tokenizer(VOCABULARY).get_config().keys()
    assert ours("mpnet").get_config()["two_separators"] is True
    with pytest.raises(kbl.InputError, match="Only WordPiece's special tokens"):
        ours("albert").replace(two_separators=True)


def folder_with(folder, *files, model=None, **stated):
    for file in files:
        shutil.copy(file, folder)
    (folder / "config.json").write_text(json.dumps(model or {}))
    (folder / "tokenizer_config.json").write_text(json.dumps(stated))
    return folder


ALBERT = {"model_type": "albert"}


@pytest.mark.parametrize(
    ("version", "names", "segments"),
    [
        ("4.57.0", None, True),
        ("5.0.0", None, False),
        ("5.0.0", ["input_ids", "token_type_ids"], True),
        ("4.57.0", ["input_ids"], False),
    ],
)
def test_albert_has_the_segments_that_it_was_trained_with(tmp_path, version, names, segments):
    model = ALBERT | {"transformers_version": version}
    folder_with(tmp_path, file_of("albert"), model=model, model_input_names=names)
    assert kbl.Tokenizer.load(tmp_path).template.segments == segments


@pytest.mark.slow
def test_alberts_settings_overrule_its_file_and_added_tokens_are_normalised(tmp_path):
    other = reference("albert")
    other.add_tokens(["ﬁnTech", AddedToken("<E>", normalized=False)])
    other.save(str(tmp_path / "tokenizer.json"))
    texts = [*AWKWARD, "A FINTECH <E> <e> finTechs"]
    assert other_ids(kbl.Tokenizer.load(folder_with(tmp_path, model=ALBERT)), other, texts) == []

    content = json.loads(other.to_str())
    del content["normalizer"]["normalizers"][2:5]
    other = tokenizers.Tokenizer.from_str(json.dumps(content))
    folder_with(tmp_path, model=ALBERT, keep_accents=True, do_lower_case=False)
    assert other_ids(kbl.Tokenizer.load(tmp_path), other, texts) == []


@pytest.mark.slow
def test_deberta_with_no_character_map(tmp_path):
    other = tokenizers.Tokenizer.from_str(ours("albert").pipeline)  # for its smaller vocabulary
    spaces = normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " ")
    other.normalizer = None
    other.save(str(tmp_path / "tokenizer.json"))
    roles = {"unk_token": "<unk>", "pad_token": "<pad>"}
    folder_with(tmp_path, tokenizer_class="DebertaV2Tokenizer", do_lower_case=True, **roles)
    steps = [normalizers.Lowercase(), spaces, normalizers.NFC(), STRIP]
    other.normalizer = normalizers.Sequence(steps)
    other.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    assert other_ids(kbl.Tokenizer.load(tmp_path), other, AWKWARD) == []


def test_albert_from_sentencepieces_own_file(tmp_path):
    folder_with(tmp_path, model := file_of("albert", "spiece.model"), model=ALBERT)
    tokenizer = kbl.Tokenizer.load(tmp_path)
    assert tokenizer.vocabulary == ours("albert").vocabulary
    assert other_ids(tokenizer, theirs("albert"), AWKWARD) == []
    (tmp_path / "spiece.model").write_bytes(model.read_bytes()[:100_000])
    with pytest.raises(kbl.InputError, match=r"spiece\.model: It is damaged"):
        kbl.Tokenizer.load(tmp_path)


def write_spm(folder, pieces, character_map=b"", model_type=1):
    kinds = {"[PAD]": 3, "[CLS]": 3, "[SEP]": 3, "[UNK]": 2}
    fields = (_field(1, p.encode()) + _field(2, s) + _field(3, kinds.get(p, 1)) for p, s in pieces)
    specs = _field(2, _field(3, model_type)) + _field(3, _field(2, character_map))
    (folder / "spm.model").write_bytes(b"".join(_field(1, piece) for piece in fields) + specs)
    return folder_with(folder, model={"model_type": "deberta-v2"}, vocab_type="spm")


@pytest.mark.slow
def test_deberta_from_sentencepieces_own_file_gains_a_mask(tmp_path):
    content = json.loads(file_of("deberta").read_bytes())
    compiled = base64.b64decode(content["normalizer"]["normalizers"][1]["precompiled_charsmap"])
    tokenizer = kbl.Tokenizer.load(write_spm(tmp_path, content["model"]["vocab"], compiled))
    assert tokenizer.special == (0, 3, 1, 2, 128_000) and tokenizer.template.segments
    texts = [text for text in [*AWKWARD, *real_texts()[:500]] if "[UNK]" not in text]
    assert [
        x for x in other_ids(tokenizer, theirs("deberta"), texts) if not is_tie("deberta", x)
    ] == []


def test_sentencepieces_file_is_fetched_only_in_place_of_tokenizer_json():
    files = ["config.json", "spm.model"]
    assert needed(files, weights=False) == files
    assert needed([*files, "tokenizer.json"], weights=False) == ["config.json", "tokenizer.json"]


def test_settings_that_we_lack_are_refused_by_name(tmp_path):
    pieces = [(piece, 0.0) for piece in ("[PAD]", "[CLS]", "[SEP]", "[UNK]", "▁")]
    assert kbl.Tokenizer.load(write_spm(tmp_path, pieces) / "spm.model").special.mask == 5
    for name, value in ("split_by_punct", True), ("add_prefix_space", False):
        folder_with(tmp_path, tokenizer_class="DebertaV2Tokenizer", **{name: value})
        with pytest.raises(kbl.InputError, match=rf"tokenizer_config\.json: {name} is {value}"):
            kbl.Tokenizer.load(tmp_path)
    with pytest.raises(kbl.InputError, match=r"spm\.model: Its model_type is not Unigram"):
        kbl.Tokenizer.load(write_spm(tmp_path, pieces, model_type=2))
    content = json.loads(ours("albert").pipeline)
    del content["normalizer"]["normalizers"][3]
    (folder_with(tmp_path) / "tokenizer.json").write_text(json.dumps(content))
    with pytest.raises(kbl.InputError, match=r"tokenizer\.json: .*NFKD"):
        kbl.Tokenizer.load(tmp_path)


def test_modernbert_takes_its_space_in_front_from_tokenizer_json_alone(tmp_path):
    other, model = reference("modernbert"), {"model_type": "modernbert"}
    other.pre_tokenizer.add_prefix_space = True
    other.save(str(tmp_path / "tokenizer.json"))
    tokenizer = kbl.Tokenizer.load(folder_with(tmp_path, model=model, add_prefix_space=False))
    assert other_ids(tokenizer, other, AWKWARD) == []


def test_mpnet_from_its_vocabulary_alone(tmp_path):
    folder_with(tmp_path, file_of("mpnet", "vocab.txt"), model={"model_type": "mpnet"})
    tokenizer = kbl.Tokenizer.load(tmp_path)
    assert tokenizer.template == ours("mpnet").template
    assert differences(tokenizer, theirs("mpnet"), AWKWARD) == []


@pytest.mark.parametrize("family", ["albert", "deberta-v2", "ernie", "modernbert"])
def test_any_family_can_have_berts_wordpiece(tmp_path, family):
    write(kbl.Tokenizer(VOCABULARY), tmp_path)
    other = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    if family == "modernbert":
        rows = "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", [("[CLS]", 2), ("[SEP]", 3)]
        other.post_processor = processors.TemplateProcessing(*rows)
        other.save(str(tmp_path / "tokenizer.json"))
    else:
        (tmp_path / "tokenizer.json").unlink()
    tokenizer = kbl.Tokenizer.load(folder_with(tmp_path, model={"model_type": family}))
    found, expected = tokenizer("Good tea", "杭州"), other.encode("Good tea", "杭州")
    assert found["token_ids"][0].numpy().tolist() == expected.ids
    assert found["segment_ids"][0].numpy().tolist() == expected.type_ids
