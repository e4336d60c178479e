"""`wrap` makes a task model of a user's own. Expected values come from calling that model."""

import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.backend import LEGACY, keras
from keras_bert_layers.layers.stack import BlockStack
from tests.helpers import VOCABULARY, newer_encoder, slow_except, small_encoder
from tests.plain_keras import own
from tests.plain_keras.own import LABELS, PRICES, TEXTS, TOKENIZER, outputs_of, shaken

NAMES = ["bad", "good"]
TAGS = ["O", "B-LOC", "I-LOC"]
TABLE = {"text": TEXTS, "price": PRICES, "label": LABELS}
CORPUS = [
    "the tea is good . the film is bad . snow in oslo .",
    "who left . a good tea . the snow .",
]
# Each way to build a classifier, and whether its rows can be packed.
CLASSIFIERS = {
    "first state": (own.first_state, True),
    "mean state": (own.mean_state, True),
    "float ids of a fixed length": (lambda: own.mean_state(16, "float32"), True),
    "flattened": (own.flattened, True),
    "sequential": (own.sequential, True),
    "blocks in a sub-model": (own.in_sub_models, True),
    "all in a sub-model": (lambda: own.in_sub_models(with_embedding=True), True),
    "two depths": (own.two_depths, False),
    "on an encoder": (own.on_encoder, True),
    "on deberta": (lambda: own.on_encoder(newer_encoder("deberta-v2")), True),
    "on modernbert": (lambda: own.on_encoder(newer_encoder("modernbert")), True),
}


def softmax(logits):
    odds = np.exp(np.asarray(logits, float))
    return odds / odds.sum(-1, keepdims=True)


def scores_in(answers):
    return np.array([list(answer["scores"].values()) for answer in answers])


def priced_logits(model, texts=TEXTS, prices=PRICES):
    return model([tf.constant(texts), tf.constant(prices)[:, None]]).numpy()


@pytest.mark.parametrize("case", slow_except(CLASSIFIERS, "first state", "flattened"))
def test_it_answers_as_the_model_does_with_its_blocks_in_a_stack(case):
    build, packs = CLASSIFIERS[case]
    mine = shaken(build())
    model = kbl.Classifier.wrap(mine, NAMES, TOKENIZER)
    assert type(model) is kbl.Classifier
    assert model.packs_rows == packs
    assert {id(x) for x in model.trainable_weights} == {id(x) for x in mine.trainable_weights}
    expected = softmax(outputs_of(mine))
    np.testing.assert_allclose(scores_in(kbl.predict(model, TEXTS)), expected, atol=1e-5)
    np.testing.assert_allclose(softmax(model.predict(TEXTS, verbose=0)), expected, atol=1e-5)


@pytest.mark.parametrize(("build", "states"), [(own.first_state, 1), (own.mean_state, 4)])
def test_the_last_block_computes_only_the_states_that_are_read(build, states, monkeypatch):
    model = kbl.Classifier.wrap(build(), NAMES, TOKENIZER)
    shapes = []
    call = BlockStack._run_last_block

    def watched(*args):
        x, layout = call(*args)
        shapes.append(x.shape[0])
        return x, layout

    monkeypatch.setattr(BlockStack, "_run_last_block", watched)
    model(TOKENIZER(["good tea"]))
    assert shapes == [states]


def one_step_by_hand(mine, logits_of, rate):
    """Return the weights after a step of SGD on the mean cross-entropy."""
    targets = [NAMES.index(label) for label in LABELS]
    with tf.GradientTape() as tape:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits_of())
        loss = tf.reduce_mean(losses)
    gradients = tape.gradient(loss, mine.trainable_weights, unconnected_gradients="zero")
    pairs = zip(mine.trainable_weights, gradients, strict=True)
    return [weight.numpy() - rate * tf.convert_to_tensor(x).numpy() for weight, x in pairs]


STEPS = {
    "plain": {},
    "accumulated": {"accumulate": 3},
    "compiled": {"jit_compile": True},
    "compiled and accumulated": {"jit_compile": True, "accumulate": 2},
}


@pytest.mark.graph
@pytest.mark.parametrize("case", slow_except(STEPS, "plain"))
def test_a_step_is_that_of_the_whole_batch_though_rows_fill_it_up(case):
    """A mean over no tokens, a norm of zeros and the log of a price of 0 would each be NaN."""
    token_ids, price = own.ids(), keras.Input((1,), name="price")
    mean = keras.layers.GlobalAveragePooling1D()(own.body(token_ids)[1])
    log_price = keras.layers.Lambda(tf.math.log, output_shape=(1,))(price)
    features = keras.layers.Concatenate()([keras.layers.UnitNormalization()(mean), log_price])
    mine = shaken(keras.Model([token_ids, price], keras.layers.Dense(2)(features)))
    inputs = [TOKENIZER(TEXTS)["token_ids"], tf.constant(PRICES)[:, None]]
    expected = one_step_by_hand(mine, lambda: mine(inputs), 0.1)

    model = kbl.Classifier.wrap(mine, NAMES, TOKENIZER)
    model.compile(keras.optimizers.SGD(0.1), **STEPS[case])
    model.fit(kbl.dataset(model, TABLE, batch_size=8, buckets=[16]), verbose=0)
    for weight, value in zip(mine.trainable_weights, expected, strict=True):
        np.testing.assert_allclose(weight.numpy(), value, atol=2e-5)


def test_a_further_input_is_a_column_wherever_texts_are(tmp_path):
    mine = shaken(own.with_price())
    model = kbl.Classifier.wrap(mine, NAMES)
    logits = priced_logits(mine)
    answers = kbl.predict(model, text=TEXTS, price=PRICES)
    np.testing.assert_allclose(scores_in(answers), softmax(logits), atol=1e-5)
    columns = {"text": TEXTS, "price": PRICES}
    np.testing.assert_allclose(model.predict(columns, verbose=0), logits, atol=1e-5)
    stream = tf.data.Dataset.from_tensor_slices(columns).batch(2)
    np.testing.assert_allclose(model.predict(stream, verbose=0), logits, atol=1e-5)

    lines = [f"{price},{text},{label}" for text, price, label in zip(*TABLE.values(), strict=True)]
    file = tmp_path / "dev.csv"
    file.write_text("\n".join(["price,review,label", *lines]), "utf-8")
    wrong = [NAMES[x] != label for x, label in zip(logits.argmax(1), LABELS, strict=True)]
    report = kbl.evaluate(model, file, errors=tmp_path / "wrong.jsonl")
    assert report["accuracy"] == pytest.approx(1 - np.mean(wrong))
    assert len((tmp_path / "wrong.jsonl").read_text("utf-8").splitlines()) == sum(wrong)

    file.write_text("price,review,label\n1,good tea,good\ncheap,bad tea,bad\n")
    for use in (kbl.evaluate, kbl.dataset):
        with pytest.raises(kbl.InputError, match=r"dev.csv, line 3: price takes float32"):
            use(model, file)
    with pytest.raises(kbl.InputError, match="price"):
        kbl.predict(model, TEXTS)


def test_it_is_calibrated_and_abstains_by_its_further_input_too():
    """Its logits are 0 and the price, and the true log-odds are half of that."""
    mine = own.with_price()
    kernel = np.zeros((17, 2), "float32")
    kernel[16, 1] = 1
    mine.layers[-1].kernel.assign(kernel)
    model = kbl.Classifier.wrap(mine, NAMES)
    rng = np.random.default_rng(0)
    prices = rng.uniform(-10, 10, 2000)
    good = rng.random(2000) < 1 / (1 + np.exp(-prices / 2))
    rows = {"text": ["tea"] * 2000, "price": prices, "label": [NAMES[int(x)] for x in good]}

    with pytest.raises(kbl.InputError, match="No threshold makes sure"):
        kbl.calibrate(model, rows, min_precision=0.997)
    assert (model.temperature, model.abstain_below) == (1, None)
    report = kbl.calibrate(model, rows, min_precision=0.95)
    assert model.temperature == report["temperature"] == pytest.approx(2, rel=0.1)
    assert report["calibration_error"] < report["calibration_error_before"]
    answers = kbl.predict(model, text=rows["text"], price=prices)
    answered = ~np.array([answer["abstained"] for answer in answers])
    assert 0.3 < answered.mean() < 0.9
    assert np.mean((prices > 0)[answered] == good[answered]) > 0.95


def test_each_window_of_a_long_text_gets_the_texts_further_input():
    mine = shaken(own.with_price(max_length=8))
    model = kbl.Classifier.wrap(mine, NAMES, long_texts="windows")
    windows = priced_logits(mine, ["a b c d e f", "f g h i", "tea"], [2.0, 2.0, 5.0])
    expected = softmax([np.log(np.exp(windows[:2]).mean(0)), windows[2]])
    columns = {"text": ["a b c d e f g h i", "tea"], "price": [2.0, 5.0]}
    np.testing.assert_allclose(scores_in(kbl.predict(model, **columns)), expected, atol=1e-5)
    np.testing.assert_allclose(softmax(model.predict(columns, verbose=0)), expected, atol=1e-5)


@pytest.mark.slow
def test_a_second_text_stays_a_string_and_is_flagged_when_it_is_cut():
    mine = shaken(own.two_towers())
    model = kbl.Classifier.wrap(mine, NAMES)
    columns = {"text": ["good tea", "snow"], "title": ["a b c d e f g h i", "tea"]}
    answers = kbl.predict(model, **columns)
    expected = softmax(mine([tf.constant(x) for x in columns.values()]))
    np.testing.assert_allclose(scores_in(answers), expected, atol=1e-5)
    assert ["truncated" in answer for answer in answers] == [True, False]
    with pytest.raises(kbl.InputError, match="The input title is a string"):
        model.compile(jit_compile=True)
    model.compile(keras.optimizers.SGD(0.1))
    losses = model.fit(columns, ["good", "bad"], epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("length", slow_except([None, 16], None))
def test_a_tagger_gives_the_tags_of_its_logits(length):
    mine = shaken(own.tagger(length))
    model = kbl.Tagger.wrap(mine, ["NOUN", "VERB", "OTHER"], TOKENIZER)
    sentences = [text.split() for text in TEXTS[:3]]
    expected = [
        [model.labels[x] for x in np.argmax(logits[1 : len(words) + 1], 1)]
        for words, logits in zip(sentences, outputs_of(mine), strict=False)
    ]
    assert [answer["tags"] for answer in kbl.predict(model, words=sentences)] == expected


@pytest.mark.slow
@pytest.mark.parametrize("head", ["tokens", "crf"])
def test_a_tagger_with_a_further_input_learns_and_is_scored_by_entities(head):
    token_ids, price = own.ids(length=16), keras.Input((1,), name="price")
    x = keras.layers.Add()([own.body(token_ids)[1], keras.layers.Reshape((1, 1))(price)])
    mine = keras.Model([token_ids, price], keras.layers.Dense(3)(x))
    model = kbl.Tagger.wrap(mine, TAGS, TOKENIZER, head=head)
    table = {
        "words": [["snow", "in", "oslo"], ["oslo", "is", "good"]],
        "tags": [["O", "O", "B-LOC"], ["B-LOC", "O", "O"]],
        "price": [0.1, 0.2],
    }
    model.compile(keras.optimizers.Adam(2e-3))
    model.fit(table, epochs=150, verbose=0)
    assert kbl.evaluate(model, table)["f1"] == 1
    [answer] = kbl.predict(model, "snow in oslo", price=0.1)
    assert [entity["text"] for entity in answer["entities"]] == ["oslo"]


def test_a_new_head_starts_at_the_labels_frequencies():
    mine = own.tagger()
    model = kbl.Tagger.wrap(mine, TAGS, TOKENIZER)
    model.compile(keras.optimizers.SGD(0.0))
    model.fit([["snow", "in", "oslo"]], [["O", "O", "B-LOC"]], verbose=0)
    np.testing.assert_allclose(softmax(mine.layers[-1].bias), np.array([3, 2, 1]) / 6, atol=1e-6)


def test_an_embedder_gives_its_vectors_and_learns_from_pairs():
    mine = shaken(own.mean_state())
    model = kbl.Embedder.wrap(mine, TOKENIZER, normalize=True)
    vectors = np.array(outputs_of(mine))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    found = [answer["embedding"] for answer in kbl.predict(model, TEXTS)]
    np.testing.assert_allclose(found, vectors, atol=1e-5)

    model.compile(keras.optimizers.SGD(0.0))
    [loss] = model.fit({"text": TEXTS[:2], "text_pair": TEXTS[2:4]}, verbose=0).history["loss"]
    chances = softmax(20 * vectors[:2] @ vectors[2:4].T).diagonal()
    assert loss == pytest.approx(-np.log(chances).mean(), abs=1e-4)


@pytest.mark.parametrize("nsp", slow_except([True, False], True))
def test_a_pretrainer_fills_masks_and_has_its_models_loss_on_a_corpus(nsp):
    mine = shaken(own.masked_lm(nsp))
    model = kbl.Pretrainer.wrap(mine, TOKENIZER)
    assert model.nsp == nsp

    def logits_of(tokens):
        return tf.nest.flatten(
            mine([tokens[x] for x in ("token_ids", "segment_ids", "mask_positions")])
        )

    [answer] = kbl.predict(model, "snow in [MASK]")
    tokens = TOKENIZER("snow in [MASK]") | {"mask_positions": tf.constant([[3]])}
    scores = softmax(logits_of(tokens)[0])[0, 0]
    best = answer["masks"][0][0]
    assert best == {
        "token": VOCABULARY[scores.argmax()],
        "score": pytest.approx(scores.max(), 1e-4),
    }

    options = {"steps": 1, "batch_size": 4, "max_length": 16, "shuffle": False}
    data = kbl.dataset(model, corpus=CORPUS, **options)
    [(inputs, targets)] = data
    expected = 0
    for logits, name in zip(logits_of(inputs), ["mlm_logits", "nsp_logits"], strict=False):
        real = targets[name].numpy() >= 0
        chances = softmax(logits)[real]
        expected -= np.log(chances[np.arange(len(chances)), targets[name].numpy()[real]]).mean()
    model.compile(keras.optimizers.SGD(0.0))
    assert model.fit(data, verbose=0).history["loss"] == [pytest.approx(expected, 1e-4)]


def with_shared_body():
    """A body that is a model of its own, whose embedding the outer model's head uses too."""
    token_ids = own.ids()
    embedding, states = own.body(token_ids)
    outer, positions = own.ids(), own.ids()
    states = keras.Model(token_ids, states)(outer)
    return keras.Model([outer, positions], kbl.MaskedLMHead(embedding)(states, positions))


SAVED = {
    "price": lambda: kbl.Classifier.wrap(own.with_price(), NAMES, temperature=2, abstain_below=0.6),
    "first state": lambda: kbl.Classifier.wrap(own.first_state(), NAMES, TOKENIZER),
    "sub-model": lambda: kbl.Classifier.wrap(own.in_sub_models(), NAMES, TOKENIZER),
    "crf": lambda: kbl.Tagger.wrap(own.tagger(16), TAGS, TOKENIZER, head="crf"),
    "embedder": lambda: kbl.Embedder.wrap(own.mean_state(), TOKENIZER),
    "masked LM": lambda: kbl.Pretrainer.wrap(with_shared_body(), TOKENIZER),
}


def answers_of(model, further):
    return kbl.predict(model, ["snow in [MASK]", "good tea"], **dict.fromkeys(further, (1.0, 2.0)))


@pytest.mark.parametrize("case", slow_except(SAVED, "price"))
def test_a_keras_file_holds_all_of_it(case, tmp_path):
    model = shaken(SAVED[case]())
    model.compile(kbl.optimizer(1e-4, steps=10))
    model.save(tmp_path / "mine.keras")
    loaded = keras.models.load_model(tmp_path / "mine.keras")
    assert (type(loaded), loaded.task, loaded.packs_rows) == (type(model), model.task, True)
    assert answers_of(loaded, model.further_inputs) == answers_of(model, model.further_inputs)
    with zipfile.ZipFile(tmp_path / "mine.keras") as archive:
        groups = h5py.File(archive.open("model.weights.h5"))
        arrays = []
        groups.visititems(lambda path, x: arrays.append(path) if hasattr(x, "shape") else None)
    # No weight is stored by its place in our rewritten graph, which a later release may change.
    places = ("wrapped/", "layers/transitions/", "metrics/") if LEGACY else ("inner/", "head/")
    assert not [x for x in arrays if not x.replace("\\", "/").startswith((*places, "optimizer/"))]
    with pytest.raises(kbl.InputError, match=r"keras\.saving\.load_model"):
        kbl.load(tmp_path / "mine.keras")


@pytest.mark.skipif(LEGACY, reason="Keras 3 wrote the file")
def test_a_file_of_the_first_version_still_opens():
    """The file is never made again. The scores come from calling the model that it wraps."""
    model = keras.models.load_model(Path(__file__).with_name("stored") / "wrapped.keras")
    answers = kbl.predict(model, text="good tea", price=2.0)
    np.testing.assert_allclose(scores_in(answers), [[0.70825, 0.29175]], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("case", slow_except(SAVED, sample=["price", "crf", "masked LM"]))
def test_its_export_gives_decoded_answers_and_passes_the_servers_check(case, tmp_path, kbl_command):
    model = shaken(SAVED[case]())
    export = kbl.export(model, tmp_path)
    found = tf.nest.flatten(answers_of(export, model.further_inputs))
    assert found == pytest.approx(
        tf.nest.flatten(answers_of(model, model.further_inputs)), abs=1e-5
    )
    kbl_command("check", export)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"target": "gpu"}])
def test_one_that_was_built_in_half_precision_is_exported_from_float32(options, tmp_path):
    exact = shaken(own.with_price())
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        half = shaken(own.with_price())
        model = kbl.Classifier.wrap(half, NAMES)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    answers = kbl.predict(kbl.export(model, tmp_path, **options), text=TEXTS, price=PRICES)
    margin = 5e-3 if options else 1e-5
    np.testing.assert_allclose(scores_in(answers), softmax(priced_logits(exact)), atol=margin)
    assert half.layers[-1].compute_dtype == "bfloat16"


@pytest.mark.slow
def test_a_truth_a_vector_and_an_adapted_category_go_from_a_file_to_an_export(
    tmp_path, kbl_command
):
    token_ids = own.ids()
    paid = keras.Input((1,), dtype="bool", name="paid")
    place = keras.Input((2,), name="place")
    plan = keras.Input((1,), dtype="string", name="plan")
    plans = keras.layers.StringLookup(output_mode="one_hot")
    plans.adapt(["free", "free", "gold"])
    as_number = keras.layers.Lambda(lambda x: tf.cast(x, tf.float32), output_shape=(1,))(paid)
    features = [own.body(token_ids)[1][:, 0], as_number, place, plans(plan)]
    logits = keras.layers.Dense(2)(keras.layers.Concatenate()(features))
    mine = shaken(keras.Model([token_ids, paid, place, plan], logits))
    file = tmp_path / "rows.csv"
    file.write_text(
        'text,paid,place,plan,label\ngood tea,True,"[1, 2.5]",free,good\n'
        'bad tea,False,"[0, -1]",gold,bad\n'
    )
    further = [[True], [False]], [[1, 2.5], [0, -1]], [["free"], ["gold"]]
    tokens = TOKENIZER(["good tea", "bad tea"])["token_ids"]
    expected = softmax(mine([tokens, *map(tf.constant, further)]))

    export = kbl.export(kbl.Classifier.wrap(mine, NAMES, TOKENIZER), tmp_path / "export")
    np.testing.assert_allclose(scores_in(kbl.predict(export, file)), expected, atol=1e-5)
    assert kbl.evaluate(export, file)["accuracy"] == np.mean(expected.argmax(1) == [1, 0])
    kbl_command("check", export)


def test_the_loss_has_the_regularizers_and_no_batch_is_filled_for_a_batch_norm():
    token_ids, price = own.ids(), keras.Input((1,), name="price")
    norm = keras.layers.BatchNormalization(momentum=0.0)
    features = keras.layers.Concatenate()([own.body(token_ids)[1][:, 0], norm(price)])
    last = keras.layers.Dense(2, kernel_regularizer=keras.regularizers.L2(1.0))
    mine = shaken(keras.Model([token_ids, price], last(features)))
    logits = mine([TOKENIZER(TEXTS)["token_ids"], tf.constant(PRICES)[:, None]], training=True)
    chances = softmax(logits)[range(5), [NAMES.index(label) for label in LABELS]]
    expected = -np.log(chances).mean() + np.square(last.kernel.numpy()).sum()

    model = kbl.Classifier.wrap(mine, NAMES, TOKENIZER)
    model.compile(keras.optimizers.SGD(0.0))
    history = model.fit(kbl.dataset(model, TABLE, batch_size=8, buckets=[16]), verbose=0).history
    assert history["loss"] == [pytest.approx(expected, 1e-5)]
    assert norm.moving_mean.numpy() == pytest.approx([np.mean(PRICES)])


def ending_with(*layers):
    token_ids = own.ids()
    _, x = own.body(token_ids)
    for layer in layers:
        x = layer(x)
    return shaken(keras.Model(token_ids, x))


def mean_then(*layers):
    return ending_with(keras.layers.GlobalAveragePooling1D(), *layers)


Dense = keras.layers.Dense
REFUSED = {
    r"one output of shape \(batch, 2\), and this model gives \(batch, 3\)": (
        lambda: mean_then(Dense(3))
    ),
    r"gives \(batch, length, 2\)": lambda: ending_with(Dense(2)),
    "ends with a softmax": lambda: mean_then(Dense(2, "softmax")),
    "a softmax, so it gives probabilities": lambda: mean_then(Dense(2), keras.layers.Softmax()),
    "with a softmax, so": lambda: mean_then(Dense(2, "softmax"), keras.layers.Rescaling(1.0)),
    "ends with a sigmoid": lambda: mean_then(Dense(2, "sigmoid")),
    "depends on the other rows": lambda: ending_with(keras.layers.GlobalMaxPooling1D(), Dense(2)),
    "takes mask_positions": own.masked_lm,
    "has none": lambda: keras.Sequential([own.ids(length=4), Dense(2)]),
    "functional keras.Model, not a str": lambda: "model.keras",
}


@pytest.mark.filterwarnings("ignore:Layer .* does not support masking")
@pytest.mark.parametrize("message", REFUSED)
def test_a_model_that_would_answer_wrongly_is_refused(message):
    with pytest.raises(kbl.InputError, match=message):
        kbl.Classifier.wrap(REFUSED[message](), NAMES, TOKENIZER)


def test_a_tokenizer_must_be_given_once_and_pad_as_the_embedding_expects():
    with pytest.raises(kbl.InputError, match="no tokenizer of its own"):
        kbl.Classifier.wrap(own.mean_state(), NAMES)
    with pytest.raises(kbl.InputError, match="leave out tokenizer="):
        kbl.Classifier.wrap(own.with_price(), NAMES, TOKENIZER)
    pads_with_one = kbl.Tokenizer([*VOCABULARY[1::-1], *VOCABULARY[2:]])
    with pytest.raises(kbl.InputError, match="pad_id=1"):
        kbl.Classifier.wrap(own.mean_state(), NAMES, pads_with_one)


def test_what_cannot_apply_says_why(tmp_path):
    model = kbl.Classifier.wrap(own.on_encoder(), NAMES)
    attempts = {
        "'huggingface' has no names for its layers": lambda: kbl.save(model, tmp_path / "x"),
        "Add them before you build it": lambda: kbl.add_words(model, "oolong"),
        "has its head built in": lambda: kbl.Tagger(model.encoder, TAGS),
        "Use `model.fit`": lambda: kbl.finetune("classify", model, TABLE, out=tmp_path / "run"),
        "dropout= has no use": lambda: kbl.Classifier.wrap(own.on_encoder(), NAMES, dropout=0.1),
        "nowhere to get the input price": lambda: kbl.Embedder.wrap(own.with_price()),
        "its trainable cannot be set": lambda: setattr(model.encoder, "trainable", False),
        "Set remat on the encoder": lambda: setattr(model, "remat", True),
        "Classifier.wrap": lambda: kbl.Classifier(own.on_encoder(), NAMES),
    }
    for message, attempt in attempts.items():
        with pytest.raises(kbl.InputError, match=message):
            attempt()
    assert not list(tmp_path.iterdir())


def test_an_unwrapped_masked_lm_is_told_of_wrap(tmp_path):
    encoder = small_encoder()
    inputs = {name: own.ids(name) for name in (*encoder.input, "mask_positions")}
    states = encoder({name: inputs[name] for name in encoder.input})["sequence_output"]
    named = keras.Model(
        inputs, kbl.MaskedLMHead(encoder.embedding)(states, inputs["mask_positions"])
    )
    for model in (named, own.masked_lm()):
        with pytest.raises(kbl.InputError, match="wrap"):
            kbl.predict(model, "snow in [MASK]", tokenizer=TOKENIZER)
        with pytest.raises(kbl.InputError, match="wrap"):
            kbl.dataset(model, corpus=CORPUS, tokenizer=TOKENIZER)
        with pytest.raises(kbl.InputError, match="wrap"):
            kbl.export(model, tmp_path, tokenizer=TOKENIZER)
