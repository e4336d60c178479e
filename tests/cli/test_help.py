"""The help explains every flag, and a mistake is named before TensorFlow is imported."""

import json
import os
import shlex
import sys
from importlib.metadata import version

import pytest

import keras_bert_layers as kbl
from keras_bert_layers.cli import main
from keras_bert_layers.cli.arguments import build_parser, parse_command
from keras_bert_layers.cli.mistakes import every_command
from keras_bert_layers.io import hub
from tests import make_commands_page as reference
from tests.helpers import run, small_encoder

PARSERS = {parser.prog: parser for parser in every_command(build_parser())}
every_parser = pytest.mark.parametrize("parser", PARSERS.values(), ids=PARSERS)


@every_parser
def test_every_argument_has_a_sentence_and_its_default(parser):
    for action in parser.arguments():
        if action.dest in ("command", "task"):
            continue
        assert action.help and action.help.endswith("."), action.dest
        is_plain_switch = action.nargs == 0 and len(action.option_strings) == 1
        is_alternative = any(words in action.help for words in ("in place of", "this or", "Needs"))
        if not (action.required or is_plain_switch or is_alternative or action.dest == "help"):
            assert action.dest == "texts" or "Default: " in action.help, action.dest
        if type(action.default) in (int, float):
            shown = action.help.partition("Default: ")[2].split()[0].rstrip(".,")
            assert float(shown) == action.default, action.dest
        elif isinstance(action.default, str) and action.nargs != 0:
            assert f"Default: {action.default}" in action.help


@every_parser
def test_every_command_has_examples_that_parse(parser):
    assert parser.examples
    for example in parser.examples:
        assert example in parser.format_help()
        command, _ = parse_command(shlex.split(example)[1:])
        assert command.prog.startswith(parser.prog)


def test_the_common_flags_come_first_and_the_help_has_the_fields_words():
    shown = PARSERS["kbl finetune classify"].format_help().partition("common options:")[2]
    common = shown.partition("\n\n")[0]
    assert all(flag in common for flag in ("--model", "--train", "--out", "--learning-rate"))
    assert "--beta-2" not in common
    whole = " ".join(" ".join(p.format_help() for p in PARSERS.values()).lower().split())
    terms = ("learning rate", "early stopping", "gradient accumulation", "gradient checkpointing")
    assert all(term in whole for term in (*terms, " ner ", "zero-shot", "quantization"))


def test_the_reference_page_is_current():
    page = reference.PAGE.read_text("utf-8")
    assert page == reference.page(), "Run: python -m tests.make_commands_page"
    assert page.count("| `--learning-rate") == 1


def test_the_version_is_the_packages(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out.strip() == version("keras-bert-layers")


TUNE = "finetune classify --model runs/model --train train.csv --out new"
PRETRAIN = "pretrain train.csv --out new"
MISTAKES = {
    "": "First give one of finetune, evaluate",
    "eval": "Did you mean kbl evaluate?",
    "train": "Did you mean kbl finetune?",
    "--ver": "First give one of",
    "finetune ner": "Did you mean kbl finetune tag?",
    "finetune --model runs/model": "First give one of classify, embed, qa, tag",
    "finetune classify --model runs/model --train train.csv --output new": "Did you mean --out",
    f"{TUNE} --lr 0.1": "Did you mean --learning-rate",
    f"{TUNE} --learning_rate=0.1": "Did you mean --learning-rate",
    f"{TUNE} --epoch 1": "Did you mean --epochs",
    f"{TUNE} --gradient-checkpointing": "Did you mean --remat",
    f"{TUNE} --calibrate": "Did you mean --calibrate-scores?",
    f"{TUNE} --warm-up 0.1": "warm-up is --warmup",
    f"{TUNE} --warmup 500": "a share of the steps",
    f"{TUNE} --precision 0.9": "give --min-precision",
    f"{TUNE} --precision int8": "kbl export --precision int8",
    f"{TUNE} --labels sentiment": "give --label.",
    f"{TUNE} --patience 2": "Early stopping needs --dev",
    f"{TUNE} --strategy gpus": "Unknown strategy 'gpus'",
    f"{TUNE} --encoding klingon": "--encoding klingon is unknown",
    f"{TUNE} --dev dev.csv": "No file found at dev.csv",
    f"{TUNE} --dev 10": "a share above 0 and below 1",
    f"{PRETRAIN} --model runs/model --steps 1 --dev 0.1": "not split by a share",
    "evaluate runs/model train.csv --against runs/typo": "There is no file or folder runs/typo",
    f"{TUNE} extra": "Too many arguments: extra",
    f"{PRETRAIN} --vocab runs/model --size 8000": "kbl vocab --size",
    f"{PRETRAIN} --vocab runs/model --steps 1": "--vocab and --size",
    f"{PRETRAIN} --model runs/model": "Say how long to train",
    "vocab train.csv --size base --out new": "kbl pretrain --size",
    "vocab *.txt --size 9 --out new": "No file found at *.txt",
    "vocab train.csv --size 9 --out new --revision old": "--revision goes with --extend",
    "evaluate runs/typo train.csv": "There is no file or folder runs/typo",
    "evaluate runs/model train.csv --rerank runs/typo": "There is no file or folder runs/typo",
    "evaluate --model runs/model train.csv": "Give MODEL with no flag",
    "evaluate runs/model train.csv --errors errors.txt": "ends in .jsonl, .csv or .parquet",
    "evaluate runs/model train.csv --keep id": "--keep goes with --errors",
    "evaluate runs/model train.csv --seed 1": "--seed is for kbl finetune classify",
    "predict runs/model --text train.csv": "give --input train.csv",
    "predict runs/model tea --out answers.txt": "or a folder, with a slash",
    "predict runs/model tea --format csv": "--format goes with --out DIR/",
    "export runs/model --out new --warmup 0.1": "--warm-up SIGNATURE",
    "export runs/model --out new --warm-up 0.1": "warm-up is --warmup",
    "export runs/model --out new --batch 8": "--target gpu",
    "export runs/model --out new --target x86-bf16": "--precision int8_bfloat16",
    "export runs/model --out new --precision int8": "and --calibrate go together",
    "convert model.keras --to google --out new": "There is no file or folder model.keras",
    "convert runs/model --format google --out new": "Did you mean --to",
    "check saved_models/absent": "No file found at saved_models/absent",
    "distill --teacher runs/model --layers 1 --train train.csv b.txt --out new": "at b.txt",
    "mine runs/model --train train.csv --out new.csv --negatives neg": "give --negative.",
}
# Starts the command as bin/kbl does, once for each line, and tells what had been imported.
EACH_MISTAKE = """
import contextlib, io, json, os, sys
from importlib.util import find_spec, module_from_spec

sys.modules["keras_bert_layers"] = module_from_spec(find_spec("keras_bert_layers"))
from keras_bert_layers.cli import main

os.chdir(sys.argv[1])
for line in sys.argv[2:]:
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
    print(json.dumps([status, said.getvalue(), [*{"keras", "tensorflow"} & sys.modules.keys()]]))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "runs" / "model").mkdir(parents=True)
    (tmp_path / "train.csv").write_text("review,label\ngood tea,0\nbad tea,1\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_mistake_gets_one_line_before_tensorflow_is_imported(folder):
    lines = run(sys.executable, "-c", EACH_MISTAKE, folder, *MISTAKES).stdout.splitlines()
    for (typed, expected), line in zip(MISTAKES.items(), lines, strict=True):
        status, said, heavy = json.loads(line)
        assert (status, heavy, said.count("\n")) == (2, [], 1), typed
        assert expected in said, typed
    assert not (folder / "new").exists()


@pytest.mark.parametrize(
    "typed",
    [
        f"{TUNE} --dev 0.1",
        "predict someone/bert --input - *.csv runs file://train.csv",
        "predict bert-base-uncased -- -tea",
        "predict runs/bert --revision main tea",
        "evaluate memory://models/absent memory://data/absent.csv",
    ],
)
def test_shares_globs_pipes_urls_and_hub_names_are_passed_on_as_typed(typed, folder):
    command, arguments = parse_command(typed.split())
    for check in command.checks:
        check(arguments)
    assert typed.split()[-1] in str(arguments)


def test_a_missing_path_in_a_folder_here_is_not_looked_up_on_the_hub(folder, monkeypatch):
    asked = []
    kbl.save(small_encoder(), folder / "cached")
    monkeypatch.setattr(hub, "fetch", lambda name, *_: asked.append(name) or folder / "cached")
    with pytest.raises(kbl.InputError, match=r"no file or folder runs/typo.*`revision='main'`"):
        kbl.load("runs/typo")
    assert asked == []
    kbl.load("runs/typo", revision="main")
    assert asked == ["runs/typo"]


def test_a_column_of_piped_rows_is_not_answered_as_a_text(folder, kbl_command, monkeypatch):
    kbl.save(kbl.Classifier(small_encoder(), 2), "model")
    with (folder / "train.csv").open() as rows:
        monkeypatch.setattr(sys, "stdin", rows)
        assert "add --input -" in kbl_command("predict", "model", "--text", "review", status=2)
    reader, writer = os.pipe()
    os.close(writer)
    with os.fdopen(reader) as empty:
        monkeypatch.setattr(sys, "stdin", empty)
        assert len(kbl_command("predict", "model", "--text", "review")) == 1
    typed = ("predict", "model", "--input", "train.csv", "--text", "Cold tea.")
    assert "leave --input out" in kbl_command(*typed, status=2)


@pytest.mark.parametrize(
    ("keywords", "advice"),
    [
        ({"batch": 8}, "`target='gpu'`"),
        ({"target": "x86-bf16"}, "`precision='int8_bfloat16'`"),
        ({"max_seq_length": 8}, "Did you mean `max_length=`"),
    ],
)
def test_an_export_names_what_replaces_a_keyword(keywords, advice, tmp_path):
    with pytest.raises(kbl.InputError, match=advice):
        kbl.export(small_encoder(), tmp_path, **keywords)
