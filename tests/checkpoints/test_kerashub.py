import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.checkpoints import to_kerashub
from tests.checkpoints.support import INPUTS, MASKS, assert_outputs, edit_json, outputs_of, small
from tests.helpers import VOCABULARY

hub = pytest.importorskip("keras_hub").models
TEXTS = ["The tea was good.", "Who left Oslo, and where is the snow?"]


def shuffled(model):
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(0, 0.4, weight.shape) for weight in model.weights])
    return model


def new_backbone():
    return hub.BertBackbone(len(VOCABULARY), 2, 2, 16, 24, max_sequence_length=32)


def assert_same_states(ours, theirs):
    ours, theirs, real = outputs_of(ours), outputs_of(theirs), INPUTS["padding_mask"] == 1
    np.testing.assert_allclose(ours["pooled_output"], theirs["pooled_output"], atol=1e-4)
    states = (outputs["sequence_output"][real] for outputs in (ours, theirs))
    np.testing.assert_allclose(*states, atol=1e-4)


def test_a_live_backbone_loads():
    backbone = shuffled(new_backbone())
    assert_same_states(kbl.load(backbone), backbone)


def test_an_encoder_becomes_a_backbone(caplog):
    encoder = small("Encoder", activation="gelu_tanh")
    assert_same_states(encoder, to_kerashub(encoder))
    assert not caplog.records


def test_a_live_classifier_keeps_its_head_and_its_preprocessor_feeds_us():
    tokenizer = hub.BertTokenizer(VOCABULARY, lowercase=True)
    preprocessor = hub.BertTextClassifierPreprocessor(tokenizer, sequence_length=16)
    theirs = shuffled(hub.BertTextClassifier(new_backbone(), 3, preprocessor, "sigmoid"))
    ours = kbl.load(theirs)
    assert (ours.kind, ours.max_length) == ("multi-label", 16)
    for inputs in (preprocessor(TEXTS), ours.tokenizer(TEXTS)):
        scores = 1 / (1 + np.exp(-ours(inputs)))
        np.testing.assert_allclose(scores, theirs(preprocessor(TEXTS)), atol=1e-4)


def test_a_live_masked_lm_keeps_its_head_and_the_difference_is_named(caplog):
    theirs = shuffled(hub.BertMaskedLM(new_backbone()))
    logits = outputs_of(kbl.load(theirs))["mlm_logits"]
    np.testing.assert_allclose(logits, theirs(INPUTS | MASKS), atol=5e-3)
    assert "slightly different logits" in caplog.text


@pytest.mark.parametrize(
    ("name", "task"), [("Classifier", "TextClassifier"), ("Embedder", "TextEmbedder")]
)
def test_kerashub_opens_our_presets(tmp_path, name, task):
    ours = small(name, activation="gelu_tanh")
    kbl.save(ours, tmp_path, format="kerashub")
    (tmp_path / "keras_bert_layers.json").unlink()
    theirs = getattr(hub, task).from_preset(str(tmp_path))
    expected = theirs(theirs.preprocessor(TEXTS))
    for model in (ours, kbl.load(tmp_path)):
        inputs = model.tokenizer(TEXTS, max_length=model.max_length)
        np.testing.assert_allclose(model(inputs), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["Pretrainer", "Tagger", "QuestionAnswerer"])
def test_a_preset_that_would_lose_a_head_is_refused(models, tmp_path, name):
    with pytest.raises(kbl.InputError, match=r"KerasHub has no .*`model\.encoder`"):
        kbl.save(models(name), tmp_path / "preset", format="kerashub")
    assert not (tmp_path / "preset").exists()


def test_a_live_backbone_has_the_models_own_gelu_and_epsilon():
    encoder = small("Encoder", layer_norm_epsilon=1e-2)
    assert_same_states(encoder, backbone := to_kerashub(encoder))
    assert kbl.load(backbone).config == encoder.config


def test_what_only_we_read_from_a_preset_is_named(models, tmp_path, caplog):
    kbl.save(model := models("Pretrainer").with_nsp(False), tmp_path, format="kerashub")
    assert "tanh form of GELU" in caplog.text
    assert_outputs(kbl.load(tmp_path), outputs_of(model))

    edit_json(tmp_path / "config.json", class_name="RobertaBackbone")
    with pytest.raises(kbl.InputError, match="RobertaBackbone"):
        kbl.load(tmp_path)


@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_a_model_with_no_gelu_is_refused(activation):
    with pytest.raises(kbl.InputError, match="ReLU or SiLU"):
        to_kerashub(small("Encoder", activation=activation))
