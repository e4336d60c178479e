import json
import shutil
import zipfile
from importlib.util import find_spec

import numpy as np
import pytest

import keras_bert_layers as kbl
from tests.checkpoints.support import (
    HEADS,
    SAMPLES,
    TARGETS,
    assert_outputs,
    assert_same_weights,
    small,
)
from tests.helpers import run_python

EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
NOT_IN_KERASHUB = ("Pretrainer", "Tagger", "QuestionAnswerer")


@pytest.mark.parametrize(
    ("name", "form"),
    [(n, f) for n in HEADS for f in TARGETS if f != "kerashub" or n not in NOT_IN_KERASHUB],
)
def test_a_model_comes_back_bit_for_bit(models, tmp_path, caplog, name, form):
    model, path = models(name), tmp_path / TARGETS[form]
    kbl.save(model, path, format=form)
    caplog.clear()
    again = kbl.load(path)
    assert not caplog.records
    assert type(again) is type(model)
    assert again.encoder.config == model.encoder.config
    assert again.tokenizer == kbl.Tokenizer.load(path) == model.tokenizer
    assert name == "Encoder" or again.options() == model.options()
    assert_same_weights(again, model)


@pytest.mark.parametrize("form", TARGETS)
def test_unusual_settings_survive(tmp_path, form):
    model = small("Encoder", pooler=False, activation="gelu_tanh", layer_norm_epsilon=1e-5)
    kbl.save(model, tmp_path / TARGETS[form], format=form)
    again = kbl.load(tmp_path / TARGETS[form], lowercase=False)
    assert (again.config, again.pooler) == (model.config, None)
    assert again.tokenizer == model.tokenizer.replace(lowercase=False)


@pytest.mark.parametrize("sample", [name for name in EXPECTED if name != "tf-keras.keras"])
def test_stored_samples_still_give_their_answers(sample):
    model, expected = kbl.load(SAMPLES / sample), EXPECTED[sample]
    assert type(model).__name__ == expected["class"]
    assert {name: getattr(model, name) for name in expected["options"]} == expected["options"]
    assert model.tokenizer.vocabulary[5:] == ("tea", "##s", "good", "中", "<e>")
    assert model.tokenizer.verbatim_tokens == ("<e>",)
    assert_outputs(model, expected["outputs"])


@pytest.mark.slow
def test_stock_keras_opens_our_files_in_a_new_process_and_the_table_stays_tied():
    """Case C4."""
    printed = run_python(
        """
        import json, keras, numpy as np, keras_bert_layers
        from tests.checkpoints.support import HEADS, INPUTS, MASKS, SAMPLES, assert_outputs

        expected = json.loads((SAMPLES / "expected.json").read_text())
        models = {n: keras.saving.load_model(SAMPLES / f"{n}.keras", safe_mode=True) for n in HEADS}
        for name, model in models.items():
            assert_outputs(model, expected[f"{name}.keras"]["outputs"])

        model = models["Pretrainer"]
        (table,) = [w for w in model.trainable_weights if tuple(w.shape) == (10, 8)]
        before = table.numpy()
        model.compile(keras.optimizers.SGD(0.1), run_eagerly=True)
        targets = {"mlm_logits": np.array([[6], [6]]), "nsp_logits": np.array([0, 1])}
        model.train_on_batch(INPUTS | MASKS, targets)
        moved = bool((table.numpy()[6] != before[6]).any())  # no input has token 6
        shared = table is model.encoder.embedding.tokens
        print(json.dumps([moved, shared, models["Tagger"].labels, model.tokenizer.vocabulary[5]]))
        """
    )
    assert json.loads(printed) == [True, True, ["O", "B-LOC", "I-LOC"], "tea"]


@pytest.mark.skipif(not find_spec("tf_keras"), reason="needs tf-keras")
@pytest.mark.slow
def test_weights_move_between_keras_3_and_tf_keras(tmp_path):
    run_python(
        """
        import json, sys, keras_bert_layers as kbl
        from tests.checkpoints.support import SAMPLES, assert_outputs

        expected = json.loads((SAMPLES / "expected.json").read_text())
        for sample in ("google", "kerashub", "huggingface", "tf-keras.keras"):
            model = kbl.load(SAMPLES / sample)
            assert any(base.__module__.startswith("tf_keras") for base in type(model).__mro__)
            assert_outputs(model, expected[sample]["outputs"])
        kbl.save(model, sys.argv[1])
        """,
        tmp_path,
        TF_USE_LEGACY_KERAS="1",
    )
    assert_outputs(kbl.load(tmp_path), EXPECTED["tf-keras.keras"]["outputs"])


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")
def test_jax_loads_and_saves_safetensors_without_tensorflow(tmp_path):
    run_python(
        """
        import sys
        sys.modules["tensorflow"] = None  # importing it now fails
        import keras_bert_layers as kbl
        from tests.checkpoints.support import SAMPLES

        kbl.save(kbl.load(SAMPLES / "huggingface"), sys.argv[1])
        """,
        tmp_path,
        KERAS_BACKEND="jax",
    )
    assert_outputs(kbl.load(tmp_path), EXPECTED["huggingface"]["outputs"])


def rewritten(tmp_path, change):
    """A copy of a `.keras` sample, after `change` has edited its config."""
    path = tmp_path / "changed.keras"
    with zipfile.ZipFile(SAMPLES / "Encoder.keras") as old, zipfile.ZipFile(path, "w") as new:
        config = json.loads(old.read("config.json"))
        change(config)
        new.writestr("config.json", json.dumps(config))
        new.writestr("model.weights.h5", old.read("model.weights.h5"))
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["config"]["config"].update(num_layers=10**9), "larger model than the file"),
        (lambda c: c["config"]["config"].update(num_layers=2), "corrupt"),
        (lambda c: c["config"].update(format_version=99), "format version 99"),
        (lambda c: c.update(class_name="Sequential", registered_name=None), "holds a Sequential"),
    ],
)
def test_a_keras_file_that_is_not_what_it_claims_is_refused(tmp_path, change, message):
    with pytest.raises(kbl.InputError, match=rf"changed\.keras.*{message}"):
        kbl.load(rewritten(tmp_path, change))


@pytest.mark.parametrize(
    ("sample", "file"),
    [
        ("huggingface", "model.safetensors"),
        ("google", "bert_model.ckpt.index"),
        ("google", "bert_model.ckpt.data-00000-of-00001"),
        ("kerashub", "model.weights.h5"),
        ("transformers4/TFBertForPreTraining", "tf_model.h5"),
        ("google.zip", ""),
        ("Encoder.keras", ""),
    ],
)
def test_a_cut_off_file_is_refused(tmp_path, sample, file):
    """Case C7."""
    path = (shutil.copytree if file else shutil.copy)(SAMPLES / sample, tmp_path / sample)
    data = (path / file).read_bytes()
    (path / file).write_bytes(data[: len(data) // 2])
    with pytest.raises(kbl.InputError, match=f"{sample}.* corrupt"):
        kbl.load(path)


def test_added_words_grow_the_table_and_the_bias_and_survive_saving(models, tmp_path):
    old = models("Pretrainer")
    kbl.save(kbl.add_words(old, ["teapot", "films"]), tmp_path)
    new = kbl.load(tmp_path)
    assert new.tokenizer.vocabulary[-2:] == ("teapot", "films")
    for name in ("embedding/tokens", "mlm/bias"):
        np.testing.assert_array_equal(new.named_weights()[name][:-2], old.named_weights()[name])
