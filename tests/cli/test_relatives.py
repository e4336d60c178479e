"""Each kind of relative, from pretraining to a checked int8 export."""

import json

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

import keras_bert_layers as kbl
from keras_bert_layers.inference import cpu
from tests.data import ROOT
from tests.helpers import VOCABULARY

DATA = ROOT / "training" / "data"
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
FAMILIES = {
    "distilbert": {"num_segments": 0},
    "roberta": {"num_segments": 1},
    "xlm-roberta": {"num_segments": 1},
    "electra": {"embedding_size": 16},
}


def learned(family, folder):
    if family in ("distilbert", "electra"):
        return kbl.Tokenizer(VOCABULARY)
    options = {"vocab_size": 600, "special_tokens": SPECIAL, "show_progress": False}
    if family == "roberta":
        theirs = Tokenizer(models.BPE())
        theirs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options
        )
    else:
        theirs, trainer = (
            Tokenizer(models.Unigram()),
            trainers.UnigramTrainer(unk_token="<unk>", **options),
        )
        theirs.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
    theirs.train([str(path) for path in sorted(DATA.glob("*.*"))], trainer)
    theirs.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    theirs.save(str(folder / "tokenizer.json"))
    return kbl.Tokenizer.load(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "task", "file"),
    [
        pytest.param("distilbert", "classify", "reviews.tsv", marks=pytest.mark.exhaustive),
        pytest.param("roberta", "qa", "questions.jsonl", marks=pytest.mark.exhaustive),
        ("xlm-roberta", "tag", "entities.conll"),
        pytest.param("electra", "tag", "entities.conll", marks=pytest.mark.exhaustive),
    ],
)
def test_it_is_pretrained_fine_tuned_and_served(family, task, file, tmp_path, kbl_command):
    tokenizer, start = learned(family, tmp_path), tmp_path / "start"
    sizes = {"hidden_size": 64, "num_layers": 1, "num_heads": 2, "intermediate_size": 96}
    config = kbl.BertConfig(
        vocab_size=len(tokenizer.vocabulary), family=family, **sizes | FAMILIES[family]
    )
    kbl.save(kbl.Encoder(config, tokenizer, pooler=False), start)
    if family != "electra":
        flags = "--model", start, "--steps", 2, "--out", (start := tmp_path / "pretrained")
        kbl_command("pretrain", DATA / "corpus.txt", *flags)
        [answer] = kbl_command("predict", start, "The tea is [MASK].")
        assert len(answer["masks"]) == 1

    tuned, served = tmp_path / "tuned", tmp_path / "served"
    flags = "--train", DATA / file, "--steps", 300, "--learning-rate", 3e-3, "--out", tuned
    kbl_command("finetune", task, "--model", start, *flags)
    assert json.loads((tuned / "config.json").read_text())["model_type"] == family
    [scores] = kbl_command("evaluate", tuned, DATA / file)
    assert scores["f1"] > 0.8

    int8 = () if cpu.fault_of((cpu.VNNI,)) else ("--precision", "int8", "--calibrate", DATA / file)
    kbl_command("export", tuned, *int8, "--out", served)
    assert kbl_command("check", served)[0]["problems"] == []
    assert kbl_command("evaluate", served, DATA / file)[0]["f1"] == pytest.approx(
        scores["f1"], abs=0.05
    )
