import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.source import Origin
from keras_bert_layers.errors import InputError
from keras_bert_layers.tasks.classify.labels import encode_targets, infer_targets


def labelled(cells):
    lines = list(range(2, len(cells) + 2))
    return Rows(Origin("a.csv"), lines, {"text": [*map(str, lines)], "label": [*cells]})


@pytest.mark.parametrize(
    ("cells", "kind", "names"),
    [
        (["pos", " POS", "pos ", "Neg"], "multi-class", ("Neg", "pos")),
        (["10", "2", "2.0", "-1", "1.0e+01"], "multi-class", ("-1", "2", "10")),
        (["007", "7"], "multi-class", ("007", "7")),
        (["None", "007"], "multi-class", ("007", "None")),
        (["Arts, culture", "Sport"], "multi-class", ("Arts, culture", "Sport")),
        (["0.5", "3"], "regression", ()),
        (["3,05", "4,27"], "regression", ()),
        (["1,2,10", "4,27"], "multi-label", ("1", "2", "4", "10", "27")),
        (["a|b", "a"], "multi-label", ("a", "b")),
        (["['a, b', 'c']", "[]"], "multi-label", ("a, b", "c")),
        ([("a", "b"), ()], "multi-label", ("a", "b")),
    ],
)
def test_the_kind_and_names_follow_from_the_labels(log, cells, kind, names):
    assert infer_targets(labelled(cells)) == (kind, names)
    assert "--kind overrides" in log.text


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["3", "4,27"], "line 3: '4,27' could be .*--kind regression.*--kind multi-label"),
        (["1", "1,5", "2,5", "3,5", "4,5", "5"], "line 3: .*--kind"),
        (list(map(str, range(50))), "--kind regression.*--kind multi-class"),
        (["0", "1"] * 9 + ["n/a"], "line 20: 'n/a' could be a mistake"),
        (["0.5", "1.5", "NaN"], "line 4: regression needs a number, not 'NaN'"),
        (["0.5", "1e99"], "line 3: regression needs a number"),
        (["0.5", "1,200"], "line 3: .*thousands"),
        (["a", " ", "b"], "line 3: the label is empty"),
        (["a", "A"], "only the label"),
    ],
)
def test_doubtful_labels_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        infer_targets(labelled(cells))


def test_the_given_kind_settles_a_comma():
    data = labelled(["4,25", "4"])
    assert encode_targets(data, *infer_targets(data, "regression")) == [4.25, 4]
    assert encode_targets(data, *infer_targets(data, "multi-label")) == [[0, 1], [0]]


def test_a_label_seen_once_is_pointed_out(log):
    infer_targets(labelled(["yes", "no"] * 5 + ["yes."]))
    assert "'yes.' (line 12)" in log.text


def test_an_unseen_label_is_reported_with_its_line():
    with pytest.raises(InputError, match=r"a\.csv, line 3: the label 'meh' .*: bad, good"):
        encode_targets(labelled(["good", "meh"]), "multi-class", ["bad", "good"])


def test_integers_are_indices_only_when_no_name_is_a_number(log):
    data = labelled(["1", "0.0"])
    assert encode_targets(data, "multi-class", ["negative", "positive"]) == [1, 0]
    assert "0 is negative, 1 is positive" in log.text
    with pytest.raises(InputError, match="line 3"):
        encode_targets(data, "multi-class", ["1", "2"])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.sampled_from(["ant", "bee", "猫"])), st.sampled_from([str.upper, " {} ".format]))
def test_encoded_classes_name_their_labels_in_any_spelling(labels, respell):
    kind, names = infer_targets(labelled(["猫", "bee", "ant"]))
    targets = encode_targets(labelled([respell(label) for label in labels]), kind, names)
    assert all(isinstance(target, int) for target in targets)
    assert [names[target] for target in targets] == labels
