import json

import pytest
import tokenizers

import keras_bert_layers as kbl
from keras_bert_layers.checkpoints.formats.huggingface_tokenizer import write as save_tokenizer
from keras_bert_layers.text import pipelines
from tests.checkpoints.support import edit_json
from tests.helpers import VOCABULARY, published, small_encoder

TEXT = "The SNOWFLAKES <e1>left<E1> Ōslo 中国"
SIZE = len(VOCABULARY)


def ids_of(tokenizer, text):
    return tokenizer.tokenize_with_offsets([text])[0].to_list()[0]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(VOCABULARY), encoding="utf-8")
    return tmp_path


def test_tokenizer_json_alone_gives_the_ids_of_the_tokenizers_library(tmp_path):
    theirs = tokenizers.BertWordPieceTokenizer({token: n for n, token in enumerate(VOCABULARY)})
    theirs.add_tokens(["snowflake"])
    theirs.add_special_tokens(["<e1>"])
    theirs.save(str(tmp_path / "tokenizer.json"))
    ours = kbl.Tokenizer.load(tmp_path)
    assert (ours.added_tokens, ours.verbatim_tokens) == (("snowflake",), ("<e1>",))
    assert ids_of(ours, TEXT) == theirs.encode(TEXT, add_special_tokens=False).ids


@pytest.mark.parametrize("settings", [{}, {"lowercase": False, "split_chinese": False}])
def test_the_tokenizers_library_reads_what_we_write(folder, settings):
    added = {"added_tokens": ["snowflake"], "verbatim_tokens": ["<e1>"]}
    ours = kbl.Tokenizer([*VOCABULARY, "snowflake", "<e1>"], max_length=99, **added | settings)
    save_tokenizer(ours, folder)
    theirs = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert ours([TEXT], ["tea"])["token_ids"][0].numpy().tolist() == theirs.encode(TEXT, "tea").ids
    assert kbl.Tokenizer.load(folder) == ours
    (folder / "tokenizer.json").unlink()
    assert kbl.Tokenizer.load(folder) == ours


def test_saving_over_a_folder_leaves_none_of_its_added_tokens(tmp_path):
    kbl.save(encoder := small_encoder(), tmp_path)
    edit_json(tmp_path / "added_tokens.json", stale=SIZE)
    kbl.save(encoder, tmp_path, overwrite=True)
    assert kbl.Tokenizer.load(tmp_path) == encoder.tokenizer


def test_added_tokens_of_older_folders_keep_their_ids(folder):
    edit_json(folder / "added_tokens.json", **{"<e1>": SIZE + 1, "snowflake": SIZE})
    edit_json(folder / "special_tokens_map.json", additional_special_tokens=["<e1>"])
    tokenizer = kbl.Tokenizer.load(folder)
    assert tokenizer.vocabulary[SIZE:] == ("snowflake", "<e1>")
    assert (tokenizer.added_tokens, tokenizer.verbatim_tokens) == (("snowflake",), ("<e1>",))


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("added_tokens.json", {"far": 10**9}, "'far' has id 1000000000"),
        ("added_tokens.json", {"taken": 7}, "'taken' has id 7"),
        ("tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapanese"),
        ("tokenizer_config.json", {"unk_token": {"content": "<unk>"}}, "unk_token is '<unk>'"),
        ("tokenizer_config.json", {"do_lower_case": "false"}, "true, false or null"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "truncation_side is left"),
        ("tokenizer.json", {"truncation": {"direction": "Left"}}, "truncation_side is left"),
        ("tokenizer.json", {"model": {"type": "BPE"}}, "model has type 'BPE'"),
        (
            "tokenizer_config.json",
            {"added_tokens_decoder": {SIZE: {"content": "ing", "single_word": True}}},
            "single_word",
        ),
    ],
)
def test_a_tokenizer_that_we_would_get_wrong_is_refused(folder, file, content, message):
    (folder / file).write_text(json.dumps(content))
    with pytest.raises(kbl.InputError, match=message):
        kbl.Tokenizer.load(folder)


@pytest.mark.parametrize("lines", [[*VOCABULARY, "teapot"], [*VOCABULARY[:-1], "teapot"]])
def test_two_vocabularies_that_disagree_are_refused(folder, lines):
    save_tokenizer(kbl.Tokenizer(VOCABULARY), folder)
    (folder / "vocab.txt").write_text("\n".join(lines), encoding="utf-8")
    with pytest.raises(kbl.InputError, match=r"vocab\.txt and tokenizer\.json disagree"):
        kbl.Tokenizer.load(folder)


def test_tokenizer_json_completes_a_vocabulary_that_is_cut_off(folder):
    save_tokenizer(tokenizer := kbl.Tokenizer(VOCABULARY), folder)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY[:40]), encoding="utf-8")
    assert kbl.Tokenizer.load(folder) == tokenizer


def test_a_class_that_only_runs_tokenizer_json_takes_its_casing_and_gives_no_segments(folder):
    save_tokenizer(kbl.Tokenizer(VOCABULARY, lowercase=False), folder)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": True}
    edit_json(folder / "tokenizer_config.json", **settings)
    tokenizer = kbl.Tokenizer.load(folder)
    assert not tokenizer.lowercase and not tokenizer("tea", "snow")["segment_ids"].numpy().any()


def test_casing_is_inferred_from_a_bare_vocabulary(folder):
    assert kbl.Tokenizer.load(folder / "vocab.txt").lowercase
    (folder / "vocab.txt").write_text("\n".join([*VOCABULARY, "Oslo"]), encoding="utf-8")
    assert not kbl.Tokenizer.load(folder / "vocab.txt").lowercase


def test_a_folder_without_a_tokenizer_says_so(tmp_path):
    with pytest.raises(kbl.InputError, match="has no tokenizer"):
        kbl.Tokenizer.load(tmp_path)


def test_a_cased_tokenizer_stays_cased_after_saving(tmp_path):
    """Case T3."""
    tokenizer = published(kbl.Tokenizer.load, "google-bert/bert-base-cased")
    sizes = {"hidden_size": 2, "num_heads": 1, "num_layers": 1, "intermediate_size": 2}
    kbl.save(kbl.Encoder(kbl.BertConfig(**sizes), tokenizer), tmp_path)
    for each in (tokenizer, kbl.load(tmp_path).tokenizer):
        assert ids_of(each, "May visited the café") == [1318, 3891, 1103, 20583]


@pytest.mark.parametrize(("ending", "duplicate"), [("\n", False), ("\r\n", False), ("\n", True)])
def test_no_id_shifts_in_the_chinese_vocabulary(tmp_path, ending, duplicate):
    """Case T5."""
    tokens = list(published(kbl.Tokenizer.load, "google-bert/bert-base-chinese").vocabulary)
    assert "\u2028" in tokens
    if duplicate:
        tokens[2] = tokens[1]
    (tmp_path / "vocab.txt").write_bytes("".join(token + ending for token in tokens).encode())
    tokenizer = kbl.Tokenizer.load(tmp_path / "vocab.txt")
    assert len(tokenizer.vocabulary) == 21128
    assert ids_of(tokenizer, "中国") == [704, 1744]
    save_tokenizer(tokenizer, tmp_path)
    assert kbl.Tokenizer.load(tmp_path) == tokenizer


@pytest.mark.parametrize(
    ("lowercased", "class_name"), [(False, "RobertaTokenizer"), (True, "PreTrainedTokenizerFast")]
)
def test_robertas_tokenizer_is_saved_under_the_class_that_heeds_add_prefix_space(
    lowercased, class_name, tmp_path
):
    """In transformers 5 the generic class ignores that argument, and RoBERTa's any normalizer."""
    vocabulary = [*pipelines.SPECIAL_TOKENS, *map(chr, pipelines.ALPHABET), "Ġt"]
    ids = {token: index for index, token in enumerate(vocabulary)}
    text = json.dumps(pipelines.of_merges(ids, ["Ġ t"]))
    if lowercased:
        text = pipelines.lowercased(text)
    tokenizer = kbl.Tokenizer(vocabulary, pipeline=text, max_length=32)
    config = kbl.BertConfig.named("tiny", family="roberta", vocab_size=len(ids), num_layers=1)
    kbl.save(kbl.Encoder(config, tokenizer), tmp_path)
    settings = json.loads((tmp_path / "tokenizer_config.json").read_text())
    assert settings["tokenizer_class"] == class_name
    assert kbl.Tokenizer.load(tmp_path)("A t")["token_ids"].shape == (1, 4)
