"""What Keras users take for granted."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tokenizers
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.backend import LEGACY, keras
from keras_bert_layers.checkpoints.formats.huggingface_tokenizer import write as save_tokenizer
from tests.helpers import randomised, small_encoder, weights_of

TEXTS, LABELS = ["good tea", "bad film", "snow", "a tea"], [0, 1, 0, 1]


def classifier(labels=2, **options):
    return kbl.Classifier(small_encoder(num_layers=1), labels, **options)


def rates(model, *callbacks, **options):
    seen = []

    def note(epoch, logs):
        seen.append(float(model.optimizer.learning_rate.numpy()))

    noting = keras.callbacks.LambdaCallback(on_epoch_end=note)
    model.fit(TEXTS, LABELS, callbacks=[noting, *callbacks], verbose=0, **options)
    return seen


def test_fit_supplies_the_steps_and_each_fit_has_a_whole_schedule():
    model = classifier()
    model.compile(kbl.optimizer(1e-3, warmup=0.5))
    assert rates(model, epochs=4) == pytest.approx([5e-4, 1e-3, 1e-3, 5e-4])
    assert rates(model, epochs=2) == pytest.approx([1e-3, 1e-3])


def test_a_saved_model_goes_on_with_the_schedule_that_fit_supplied(tmp_path):
    model = classifier()
    model.compile(kbl.optimizer(1e-3, warmup=0))
    stop = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: setattr(model, "stop_training", epoch == 1)
    )
    assert rates(model, stop, epochs=4) == pytest.approx([1e-3, 7.5e-4])
    model.save(tmp_path / "half.keras")
    model = keras.models.load_model(tmp_path / "half.keras")
    assert rates(model, epochs=4, initial_epoch=2) == pytest.approx([5e-4, 2.5e-4])


def test_a_fit_that_would_pass_the_last_step_stops_before_its_first():
    model = classifier()
    model.compile(kbl.optimizer(1e-3, steps=2))
    with pytest.raises(kbl.InputError, match="made for 2 steps, and this fit would end at step 20"):
        model.fit(TEXTS, LABELS, batch_size=2, epochs=10)
    assert model.optimizer.iterations.numpy() == 0


def test_steps_that_leave_out_each_epochs_short_batch_are_rounded_up():
    model = classifier()
    model.compile(kbl.optimizer(1e-3, steps=2 * (4 // 3), warmup=0))
    assert rates(model, epochs=2, batch_size=3) == pytest.approx([7.5e-4, 2.5e-4])


@pytest.mark.graph
@pytest.mark.parametrize("xla", [False, True])
def test_a_model_of_ones_own_must_give_the_steps_and_keep_to_them(xla):
    model, x = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]), np.ones((4, 1))
    model.compile(kbl.optimizer(1e-3), "mse")
    with pytest.raises(kbl.InputError, match="Give it steps="):
        model.fit(x, x, verbose=0)
    model.compile(kbl.optimizer(1e-3, steps=2), "mse", jit_compile=xla)
    with pytest.raises(tf.errors.InvalidArgumentError, match="made for 2 steps"):
        model.fit(x, x, epochs=10, verbose=0)
    assert model.optimizer.iterations.numpy() <= 4


def test_a_callback_that_halves_the_rate_halves_the_rest_of_the_schedule():
    model = classifier()
    model.compile(kbl.optimizer(1e-3, steps=4, warmup=0))
    halve = keras.callbacks.LearningRateScheduler(lambda n, rate: float(rate) / (1 + (n == 2)))
    assert rates(model, halve, epochs=4) == pytest.approx([1e-3, 7.5e-4, 2.5e-4, 1.25e-4])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda e: kbl.Classifier(e, num_labels=3), "`num_labels=`. Did you mean `labels=`"),
        (lambda e: kbl.Tagger(e, ["O"], max_len=9), "Did you mean `max_length=`"),
        (lambda e: kbl.Embedder(e, normalise=True), "Did you mean `normalize=`"),
        (lambda e: kbl.Encoder(e.config, poler=False), "Did you mean `pooler=`"),
        (lambda e: e([np.ones((1, 3), "int32")] * 3), "takes a dict of token_ids"),
        (lambda e: setattr(kbl.optimizer(1e-3, 9), "use_ema", True), "would ignore use_ema"),
        (lambda e: kbl.Pretrainer(e).compile(loss_weights={"mlm": 1}), "each of mlm_logits, nsp"),
    ],
)
def test_what_would_be_ignored_is_refused(build, message):
    with pytest.raises(kbl.InputError, match=message):
        build(small_encoder(num_layers=1))


def test_an_optimizer_whose_rate_nobody_chose_does_not_wipe_out_the_encoder(caplog):
    model = classifier()
    for optimizer in ((), ("adam",), ("adamw",)):
        model.compile(*optimizer)
        assert float(model.optimizer.learning_rate.numpy()) == pytest.approx(3e-4)
    assert not caplog.text
    model.compile(keras.optimizers.Adam(0.01))
    assert "0.01 is far above the 0.0003" in caplog.text
    wide = kbl.Classifier(small_encoder(num_layers=1, hidden_size=520), 2)
    wide.encoder.source = "a checkpoint"
    with pytest.raises(kbl.InputError, match="That is Keras's default"):
        wide.compile(keras.optimizers.Adam())


@pytest.mark.parametrize("algorithm", ["adamw", "muon"])
def test_a_high_rate_is_doubted_only_if_the_encoder_has_something_to_lose(algorithm, caplog):
    model = kbl.Pretrainer(small_encoder(num_layers=1))
    model.compile(kbl.optimizer(0.02, algorithm=algorithm))
    assert not caplog.text
    model.encoder.source = "a checkpoint"
    model.compile(kbl.optimizer(0.02, algorithm=algorithm))
    assert "0.02 is far above the 0.001" in caplog.text


def test_loss_weights_and_a_subclasss_compute_loss_are_honoured():
    model = randomised(kbl.Pretrainer(small_encoder(num_layers=1)))
    model.compile(loss_weights=[10, 0])
    scores = model.evaluate(["Good tea. Bad film.", "Snow. A tea."], verbose=0, return_dict=True)
    assert scores["loss"] == pytest.approx(10 * scores["mlm_loss"], rel=1e-5)

    class Doubled(kbl.Classifier):
        def compute_loss(self, *args, **kwargs):
            return 2 * super().compute_loss(*args, **kwargs)

    plain, doubled = (randomised(cls(small_encoder(), 2)) for cls in (kbl.Classifier, Doubled))
    for model, rate in ((plain, 0.2), (doubled, 0.1)):
        model.compile(keras.optimizers.SGD(rate))
        assert "accuracy" in model.fit(TEXTS, LABELS, verbose=0).history
    for name, weight in weights_of(plain).items():
        assert_allclose(weights_of(doubled)[name], weight, atol=1e-5)


def test_class_weight_changes_the_loss_and_not_the_accuracy():
    model = kbl.Tagger(small_encoder(num_layers=1), ["NOUN", "VERB"])
    model.head["classifier"].set_weights([np.zeros((16, 2)), np.log([0.8, 0.2])])
    model.compile(keras.optimizers.SGD(0.0))
    words, tags = [["tea", "is", "a"], ["snow"]], [["NOUN", "VERB", "VERB"], ["NOUN"]]
    history = model.fit(words, tags, class_weight={0: 1, "VERB": 9}, verbose=0).history
    assert history["accuracy"] == [0.5]
    assert history["loss"] == pytest.approx([-(np.log(0.8) + 9 * np.log(0.2)) / 10], abs=1e-5)


def test_an_optimizer_that_was_built_before_unfreezing_says_so():
    model, optimizer = classifier(), kbl.optimizer(1e-3, steps=9)
    model.encoder.freeze(1)
    optimizer.build(model.trainable_variables)
    model.trainable = True
    model.compile(optimizer)
    kind = Exception if LEGACY else kbl.InputError  # tf-keras wraps whatever a step raises
    with pytest.raises(kind, match="as happens after unfreezing"):
        model.fit(TEXTS, LABELS, verbose=0)


def test_ordinary_values_mean_what_they_say():
    assert classifier(np.int64(3)).labels == ["0", "1", "2"]
    encoder = kbl.Encoder(small_encoder().config, small_encoder().tokenizer, unpad=False)
    encoder.freeze(1)
    grown = kbl.add_words(kbl.Classifier(encoder, 2), "oolong")
    assert grown.tokenizer.vocabulary[-1] == "oolong"
    assert [(block.trainable, block.unpad) for block in grown.encoder.blocks] == [
        (False, False),
        (True, False),
    ]


def test_added_tokens_are_found_as_the_tokenizers_library_finds_them(tmp_path):
    model, words = kbl.Pretrainer(small_encoder()), ["[E1]", "covid-19", "退款"]
    save_tokenizer(model.tokenizer, tmp_path)
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    theirs.add_tokens(words)
    kbl.save(kbl.add_words(model, words), tmp_path / "grown")
    text = "[E1] tea[e1], COVID-19 covid 我们退款中"
    ids = kbl.load(tmp_path / "grown").tokenizer(text, special_tokens=False)["token_ids"][0]
    assert ids.numpy().tolist() == theirs.encode(text).ids


def test_the_command_and_python_train_the_same_multi_label_model(tmp_path, kbl_command):
    kbl.save(small_encoder(num_layers=1), tmp_path / "start")
    texts, labels = [f"{'tea ' * n}film" for n in range(12)], [["a"], ["a", "b"], ["a"], ["c"]] * 3
    rows = (f'{{"text": "{t}", "labels": {n}}}\n' for t, n in zip(texts, labels, strict=True))
    (tmp_path / "train.jsonl").write_text("".join(rows).replace("'", '"'))
    files = ("--model", tmp_path / "start", "--train", tmp_path / "train.jsonl")
    kbl_command("finetune", "classify", *files, "--epochs", 3, "--out", tmp_path / "run")

    keras.utils.set_random_seed(0)
    model = kbl.Classifier(kbl.load(tmp_path / "start"), list("abc"), kind="multi-label")
    model.compile(kbl.optimizer(9e-4, steps=3))
    model.fit(texts, labels, epochs=3, verbose=0)
    assert_allclose(
        weights_of(model)["classifier/bias"], np.log([9.5 / 3.5, 3.5 / 9.5, 3.5 / 9.5]), atol=0.01
    )
    for name, weight in weights_of(kbl.load(tmp_path / "run")).items():
        assert_allclose(weights_of(model)[name], weight, atol=1e-5, err_msg=name)


def scores_of(model, *data, **options):
    return model.evaluate(*data, verbose=0, return_dict=True, **options)


@pytest.mark.parametrize("own", [False, True])
def test_rows_that_fill_up_a_batch_are_not_scored(own):
    model, targets = randomised(classifier(None)), [1.0, 2.0, 3.0, 4.0]
    expected = np.abs(model.predict(TEXTS, verbose=0)[:, 0] - targets).mean()
    tokenizer = {"tokenizer": model.tokenizer} if own else {}
    model = keras.Model(model.input, model.output) if own else model
    model.compile("sgd", "mse" if own else None, metrics=["mae"])
    batches = kbl.dataset(model, text=TEXTS, labels=targets, buckets=[8], **tokenizer)
    assert scores_of(model, batches)["mae"] == pytest.approx(expected, rel=1e-5)


def test_class_weights_keys_mean_what_the_labels_do_and_weights_may_change_form():
    model = classifier(["1", "2"])
    model.head["classifier"].set_weights([np.zeros((16, 2)), np.log([0.8, 0.2])])
    model.compile(keras.optimizers.SGD(0.0), metrics=["sparse_top_k_categorical_accuracy"])
    model.compile(keras.optimizers.SGD(0.0))
    history = model.fit(TEXTS, [1, 1, 1, 2], class_weight={1: 3}, verbose=0).history
    loss = -(9 * np.log(0.8) + np.log(0.2)) / 10
    assert history == {"accuracy": [0.75], "loss": [pytest.approx(loss, abs=1e-5)]}

    tagger, rows = kbl.Tagger(model.encoder, ["N", "V"]), ([["tea"], ["is"]], [["N"], ["V"]])
    tagger.compile(keras.optimizers.SGD(0.0))
    weights = {"class_weight": {"V": 3}}, {"sample_weight": [1, 3]}
    first, second = (tagger.fit(*rows, verbose=0, **each).history["loss"] for each in weights)
    assert first == pytest.approx(second)


def test_a_frame_of_labels_is_taken_by_name_everywhere():
    model = randomised(classifier(["a", "b"], kind="multi-label"))
    model.compile(keras.optimizers.SGD(0.0))
    frame = pd.DataFrame({"B": [1, 1, 1, 0], "A": [0, 0, 1, 0]})
    right = scores_of(model, TEXTS, [["b"], ["b"], ["a", "b"], []])
    ids = {name: x.numpy() for name, x in model.tokenizer(TEXTS).items()}
    for x in (TEXTS, ids):
        assert scores_of(model, x, frame) == pytest.approx(right)
        history = model.fit(x, frame, validation_data=(x, frame), verbose=0).history
        assert history["val_loss"] == pytest.approx([right["loss"]])
    with pytest.raises(kbl.InputError, match="columns are B, c, but the model's labels are a, b"):
        model.evaluate(ids, frame.rename(columns={"A": "c"}))


def test_training_drops_a_calibration():
    model = classifier(2, kind="multi-label", temperature=3, thresholds=[0.1, 0.9])
    model.compile()
    model.evaluate(TEXTS, [[0], [1], [0], []], verbose=0)
    assert model.temperature == 3
    model.fit(TEXTS, [[0], [1], [0], []], verbose=0)
    assert (model.temperature, model.thresholds) == (1, None)
    scores = [*kbl.predict(model, "tea")[0]["scores"].values()]
    assert_allclose(scores, tf.sigmoid(model.predict(["tea"], verbose=0)[0]), 1e-5)


@pytest.mark.parametrize("label", [-1, 0.9, 2])
def test_a_dataset_of_strings_with_a_number_that_is_no_class_is_refused(label):
    model = classifier(["bad", "good"])
    model.compile()
    with pytest.raises(tf.errors.InvalidArgumentError, match="numbered from 0 to 1, and not"):
        scores_of(model, tf.data.Dataset.from_tensors((["tea"], [label])))


def test_labels_for_each_token_of_ones_own_model_are_padded_with_each_batch():
    encoder, texts = small_encoder(num_layers=1), ["tea", "a good tea", "snow"]
    model = keras.Model(encoder.input, keras.layers.Dense(2)(encoder.output["sequence_output"]))
    make = partial(kbl.dataset, model, text=texts, tokenizer=encoder.tokenizer, shuffle=False)
    labels = [[-100, 1, -100, -100, -100], [-100, 0, 1, 0, -100], [-100, 0, -100]]
    assert [y.numpy().tolist() for _, y in make(labels=labels, batch_size=2)] == [
        labels[:2],
        labels[2:],
    ]
    with pytest.raises(kbl.InputError, match="Row 0 has 1 labels for 3 tokens"):
        make(labels=[[1], [0, 1, 0], [0]])
