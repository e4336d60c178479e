"""A mistake is told in the caller's own terms: a keyword in Python, and a flag in a shell."""

import pytest

import keras_bert_layers as kbl
from tests.helpers import small_encoder


@pytest.mark.parametrize(
    ("option", "keyword", "flag"),
    [
        (
            {"encoding": "klingon"},
            "`encoding='klingon'` is unknown",
            "--encoding klingon is unknown",
        ),
        ({"text_pair": "reply"}, "`text_pair='reply'` matches no", "--text-pair reply matches no"),
        ({"label": 9}, "`label='9'` matches no", "--label 9 matches no"),
        ({}, "name or number with `label=`", "name or number with --label"),
    ],
)
def test_one_mistake_names_a_keyword_or_a_flag(option, keyword, flag, tmp_path, kbl_command):
    kbl.save(kbl.Classifier(small_encoder(), 2), model := tmp_path / "model")
    (table := tmp_path / "dev.csv").write_text("text,first,second\ngood tea,0,1\nbad tea,1,0\n")
    words = [w for name, value in option.items() for w in (f"--{name.replace('_', '-')}", value)]
    assert flag in kbl_command("evaluate", model, table, *words, status=2)
    with pytest.raises(kbl.InputError, match=keyword) as refusal:
        kbl.evaluate(model, table, **option)
    assert "--" not in str(refusal.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        (
            {"labels": ["no", "yes"]},
            ["no", "maybe"],
            r"^the data, row 1: the label 'maybe' is not one",
        ),
        ({"labels": ["no", "yes"]}, ["", "no"], r"^the data, row 0: the label is empty"),
        ({}, [0.5, "high"], r"^the data, row 1: regression needs a number.*`kind=`"),
    ],
)
def test_a_label_in_memory_is_placed_by_its_index(options, labels, message):
    with pytest.raises(kbl.InputError, match=message):
        kbl.dataset(kbl.Classifier(small_encoder(), **options), text=["a", "b"], labels=labels)
