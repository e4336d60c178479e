"""Every job under the stand-in TPU. Each training step is traced and checked, and then skipped.

python -m tests.accelerators.on_tpu FOLDER
"""

import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers import cli
from keras_bert_layers.backend import keras
from keras_bert_layers.fitting import strategies
from keras_bert_layers.fitting.launching import Launcher
from tests.accelerators.standin.tpu import CORES, standin_tpu
from tests.helpers import randomised, small_encoder
from tests.plain_keras.own import shaken, with_price
from tests.serving.support import difference, small_model

TEXTS, LABELS = ["a", "the tea is very good " * 3, "snow in oslo"], ["bad", "good", "bad"]
traced = []


def trace_only(launcher, iterator):
    graph = launcher._run.get_concrete_function(iterator).graph
    assert "TPUReplicateMetadata" in {op.type for op in graph.get_operations()}
    specs = tf.nest.flatten(iterator.element_spec, expand_composites=True)
    assert all(spec.shape.is_fully_defined() for spec in specs)
    traced.append(launcher.model.training_steps.shapes)
    return {}


def shapes(data):
    return {tuple(spec.shape) for spec in tf.nest.flatten(data.element_spec)}


def batches_have_one_shape(model):
    two = kbl.dataset(model, text=TEXTS, labels=LABELS, batch_size=2, buckets=(8, 32))
    assert shapes(two) == {(2, 32), (2,)}
    with mock.patch.object(keras.Model, "fit", autospec=True) as fit:
        model.fit(TEXTS, LABELS, batch_size=2, validation_data=(TEXTS[:1], LABELS[:1]))
    assert shapes(fit.call_args.kwargs["validation_data"]) == {(2, 3), (2,)}
    with pytest.raises(kbl.InputError, match="TPU needs batches of one shape"):
        model.fit(tf.data.Dataset.from_tensor_slices((TEXTS, LABELS)).batch(2))

    model.fit(TEXTS + ["a"] * 13, LABELS + ["bad"] * 13, batch_size=8 * CORES, verbose=0)
    assert traced.pop() == ((17, 17, 3),), "eight rows on a core lie in three lanes"


def predictions_have_one_shape_and_only_real_rows(model):
    def on_the_host(model, x, **settings):
        assert shapes(x) == {(2, 17)}
        return np.concatenate([model(batch) for batch in x])

    with mock.patch.object(keras.Model, "predict", autospec=True, side_effect=on_the_host):
        logits = model.predict(TEXTS, batch_size=2, verbose=0)
    np.testing.assert_allclose(logits, model(model.tokenizer(TEXTS)), atol=1e-5)


def answers_follow_the_weights(strategy, model, folder):
    twin = small_model("classify")
    with strategy.scope():
        assert difference(kbl.predict(model, TEXTS), kbl.predict(twin, TEXTS)) < 1e-6
    expected = kbl.predict(randomised(twin, seed=2), TEXTS)
    assert difference(kbl.predict(randomised(model, seed=2), TEXTS), expected) < 1e-6
    assert difference(kbl.predict(kbl.export(model, folder / "export"), TEXTS), expected) < 1e-5


def scores_follow_the_weights(model):
    rows = {"text": TEXTS + ["a"] * 13, "label": LABELS + ["bad"] * 13}
    changing = keras.callbacks.LambdaCallback(on_epoch_begin=lambda n, _: randomised(model, seed=n))
    callbacks = [changing, kbl.Scores(rows)]
    fitted = model.fit(rows, epochs=2, batch_size=8 * CORES, callbacks=callbacks, verbose=0)
    twins = (randomised(small_model("classify"), seed=epoch) for epoch in range(2))
    expected = [kbl.evaluate(twin, rows)["calibration_error"] for twin in twins]
    np.testing.assert_allclose(fitted.history["val_calibration_error"], expected, atol=1e-5)


def a_wrapped_model_trains_and_answers(strategy):
    with strategy.scope():
        model = kbl.Classifier.wrap(shaken(with_price()), ["bad", "good"])
        model.compile()
    rows = {"text": TEXTS + ["a"] * 13, "price": [1.0] * 16}
    model.fit(rows, LABELS + ["bad"] * 13, batch_size=8 * CORES, verbose=0)
    assert traced.pop() == ((17, 17, 3),)
    twin = kbl.Classifier.wrap(shaken(with_price()), ["bad", "good"])
    assert difference(kbl.predict(model, rows), kbl.predict(twin, rows)) < 1e-6


def commands_finish(folder):
    kbl.save(randomised(kbl.Pretrainer(small_encoder())), folder / "model")
    rows = (f"tea {n} is good\t{'odd' if n % 2 else 'even'}\n" for n in range(40))
    (folder / "rows.tsv").write_text("text\tlabel\n" + "".join(rows))
    (folder / "corpus.txt").write_text("\n\n".join(f"{text}. Who left?" for text in TEXTS))
    commands = {
        "tuned": "finetune classify --model model --train rows.tsv --dev rows.tsv",
        "small": "distill --teacher tuned --layers 1 --train rows.tsv",
        "other": "distill --teacher tuned --model model --train rows.tsv --accumulate 2",
        "pretrained": "pretrain corpus.txt --model model --dev corpus.txt",
    }
    for out, command in commands.items():
        flags = f"--strategy tpu:local --steps 2 --batch-size 8 --out {out}"
        assert cli.main(f"{command} {flags}".split()) == 0
        record = json.loads((folder / out / "run.json").read_text())
        assert (record["precision"], record["xla"]) == ("mixed_bfloat16", True)
        assert len(traced.pop()) == 1


def main(folder):
    strategy = standin_tpu()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(strategies, "_connect_to_tpu", lambda name: strategy)
        patch.setattr(Launcher, "__call__", trace_only)
        with strategy.scope():
            model = small_model("classify")
            model.compile()
        batches_have_one_shape(model)
        predictions_have_one_shape_and_only_real_rows(model)
        answers_follow_the_weights(strategy, model, folder)
        scores_follow_the_weights(model)
        a_wrapped_model_trains_and_answers(strategy)
        commands_finish(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
