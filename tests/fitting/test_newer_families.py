"""Training each newer family: every task, both layouts, XLA, half precision, remat, layer decay."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.models.surgery import rebuild
from keras_bert_layers.workflows.distillation.student import with_fewer_blocks
from tests.helpers import (
    NEWER,
    newer_encoder,
    randomised,
    run_python,
    slow_except,
    small_encoder,
    weights_of,
)

TEXTS = ["good tea", "the film was very bad " * 16, "snow is due in oslo", "who left"]
LABELS = [1, 0, 1, 0]
DROPPING = {"dropout": 0.2, "attention_dropout": 0.2}
QUICK = "modernbert", "deberta-v2"


def stepped(model, optimizer=None, **options):
    """The change of each weight in a step of plain gradient descent."""
    before = weights_of(model)
    model.compile(optimizer or keras.optimizers.SGD(1.0), **options)
    model.training_steps.seed.assign(7)
    model.fit(kbl.dataset(model, text=TEXTS, labels=LABELS, shuffle=False), verbose=0)
    return {name: value - before[name] for name, value in weights_of(model).items()}


def classifier(family, **changes):
    encoder = newer_encoder(family, **changes) if family in NEWER else small_encoder(**changes)
    return randomised(kbl.Classifier(encoder, 2))


def assert_same_step(found, expected, tolerance=1e-5):
    for name, change in expected.items():
        assert np.abs(change).max() > 0, name
        assert_allclose(found[name], change, atol=tolerance, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("family", slow_except(["bert", *NEWER], *QUICK, sample=["bert", "albert"]))
def test_remat_gives_the_same_update_with_dropout(family):
    plain, again = classifier(family, **DROPPING), classifier(family, **DROPPING)
    again.encoder.remat = True
    assert_same_step(stepped(again), stepped(plain))


@pytest.mark.parametrize("family", slow_except(NEWER, sample=QUICK))
def test_padding_xla_and_pieces_give_the_same_update(family):
    expected, model = stepped(classifier(family)), classifier(family)
    assert_same_step(stepped(rebuild(model, unpad=False)), expected)
    assert_same_step(stepped(rebuild(model), jit_compile=True), expected)
    assert_same_step(stepped(rebuild(model, remat=True), jit_compile=True, accumulate=2), expected)


@pytest.mark.parametrize(
    "precision", slow_except(["mixed_bfloat16", "mixed_float16"], "mixed_float16")
)
@pytest.mark.parametrize("family", slow_except(NEWER, "modernbert", sample=["mpnet", "deberta-v2"]))
def test_half_precision_takes_nearly_the_same_step(family, precision):
    model = classifier(family)
    half = stepped(rebuild(model, dtype=precision, remat=True))
    found, exact = (np.hstack([x.ravel() for x in s.values()]) for s in (half, stepped(model)))
    assert found @ exact / np.linalg.norm(found) / np.linalg.norm(exact) > 0.99


TASKS = {
    "tag": (
        lambda e: kbl.Tagger(e, ["O", "B-LOC"]),
        {"words": [["in", "oslo"]], "tags": [["O", "B-LOC"]]},
    ),
    "qa": (
        kbl.QuestionAnswerer,
        {"question": ["where"], "context": ["snow in oslo"], "answers": [("oslo", 8)]},
    ),
    "embed": (kbl.Embedder, {"text": TEXTS, "text_pair": ["a", "b", "c", "d"]}),
    "pretrain": (lambda e: kbl.Pretrainer(e, nsp=False), {"corpus": TEXTS * 4, "max_length": 16}),
}
EACH_ONCE = zip(NEWER, itertools.cycle(TASKS))


@pytest.mark.parametrize(
    "case", slow_except([*itertools.product(NEWER, TASKS)], sample=EACH_ONCE), ids="-".join
)
def test_every_task_learns_and_is_saved(case, tmp_path):
    family, task = case
    model = TASKS[task][0](newer_encoder(family))
    model.compile(kbl.optimizer(1e-2))
    losses = model.fit(kbl.dataset(model, **TASKS[task][1]), epochs=25, verbose=0).history["loss"]
    assert np.mean(losses[-5:]) < 0.9 * losses[0]
    kbl.save(model, tmp_path)
    again = weights_of(kbl.load(tmp_path))
    assert all((again[name] == value).all() for name, value in weights_of(model).items())


@pytest.mark.parametrize("family", slow_except(["bert", "albert", "deberta-v2"], "deberta-v2"))
def test_layer_decay_scales_each_blocks_step(family):
    """Adam's first step is the rate itself, in the direction of each gradient's sign."""
    optimizer = kbl.optimizer(1e-2, warmup=0, weight_decay=0, layer_decay=0.5)
    changes = stepped(classifier(family), optimizer)
    shares = {"classifier": 1, "pooler": 1, "block_1": 0.5, "block_0": 0.25}
    shares |= {"embedding": 0.125, "relative": 0.125}
    shares |= {"block_0": 0.5, "embedding": 0.25} if family == "albert" else {}
    for name, change in changes.items():
        assert np.abs(change).max() == pytest.approx(1e-2 * shares[name.split("/")[0]], 0.02), name
    assert type(optimizer).from_config(optimizer.get_config()).layer_decay == 0.5


def test_layer_decay_follows_the_order_of_ones_own_blocks_and_needs_some():
    def step(*layers):
        model = keras.Sequential([keras.Input((4, 8)), *layers, keras.layers.Dense(1)])
        model.compile(kbl.optimizer(1e-2, 1, warmup=0, weight_decay=0, layer_decay=0.5), "mse")
        before = [layer.weights[0].numpy() for layer in model.layers]
        model.train_on_batch(tf.random.normal((2, 4, 8), seed=1), tf.ones((2, 4, 1)))
        pairs = zip(model.layers, before, strict=True)
        return [np.abs(layer.weights[0].numpy() - old).max() for layer, old in pairs]

    found = step(kbl.EncoderBlock(2, 8), kbl.EncoderBlock(2, 8))
    assert found == pytest.approx([0.0025, 0.005, 0.01], 0.02)
    with pytest.raises(kbl.InputError, match="no block or embedding is trained"):
        step()


def test_a_student_keeps_modernberts_first_block_its_windows_and_its_last_norm():
    teacher = classifier("modernbert", num_layers=8)
    student = with_fewer_blocks(teacher, 3)
    theirs, ours = weights_of(teacher), weights_of(student)
    assert [block.window for block in student.encoder.blocks] == [None, 3, 3]
    for new, old in [("0/qkv/kernel",) * 2, ("1/ffn_norm/scale", "4/ffn_norm/scale")]:
        assert (ours[f"block_{new}"] == theirs[f"block_{old}"]).all()
    assert (ours["block_2/final_norm/scale"] == theirs["block_7/final_norm/scale"]).all()


@pytest.mark.parametrize("family", slow_except(NEWER, sample=["modernbert", "albert"]))
def test_it_teaches_a_student_with_fewer_blocks(family, tmp_path):
    teacher = kbl.Embedder(newer_encoder(family, num_layers=4))
    texts = [f"{text} {number}" for text in TEXTS for number in range(10)]
    kbl.distill(teacher, texts, tmp_path, layers=2, learning_rate=1e-2, steps=40)
    student, ids = kbl.load(tmp_path), teacher.tokenizer(texts)
    before, after = (
        np.mean(keras.losses.cosine_similarity(teacher(ids), model(ids)))  # negated
        for model in (with_fewer_blocks(teacher, 2), student)
    )
    assert after < before
    assert len(student.encoder.blocks) == 2


def test_alberts_one_block_is_frozen_whole_or_not_at_all():
    with pytest.raises(kbl.InputError, match="freeze 0 blocks or all"):
        newer_encoder("albert").freeze(1)


def test_a_new_head_reads_a_modest_length_and_a_saved_one_keeps_its_own(tmp_path):
    config = kbl.BertConfig.named("tiny", family="modernbert", vocab_size=200)
    encoder = kbl.Encoder(config, small_encoder().tokenizer.replace(max_length=8192))
    assert kbl.Classifier(encoder, 2).max_length == 512
    kbl.save(kbl.Classifier(encoder, 2, max_length=1000), tmp_path)
    assert kbl.load(tmp_path).max_length == 1000


@pytest.mark.slow
@pytest.mark.parametrize("legacy", "01", ids=["Keras 3", "tf-keras"])
def test_two_devices_with_remat_take_the_step_of_one(legacy):
    code = """
        import keras_bert_layers as kbl
        strategy = kbl.strategy("mirrored:2")
        from tests.fitting.test_newer_families import *
        with strategy.scope():
            model = classifier("modernbert")
            model.encoder.remat = True
            found = stepped(model)
        assert_same_step(found, stepped(classifier("modernbert")))
    """
    run_python(code, TF_USE_LEGACY_KERAS=legacy)


@pytest.mark.slow
def test_the_command_says_what_it_cuts_and_an_embedder_keeps_its_length(
    kbl_command, tmp_path, monkeypatch
):
    encoder = newer_encoder("modernbert", max_positions=2048)
    kbl.save(kbl.Embedder(encoder, max_length=2048), tmp_path / "start")
    rows = "".join(f"{text},{text * 20}\n" for text in TEXTS)
    (tmp_path / "pairs.csv").write_text(f"query,passage\n{rows}")
    monkeypatch.setattr("keras_bert_layers.jobs.computing.memory_of", lambda strategy: 1e6)
    job = "finetune", "embed", "--model", tmp_path / "start", "--train", tmp_path / "pairs.csv"
    kbl_command(*job, "--steps", 1, "--layer-decay", 0.8, "--out", tmp_path / "run")
    assert "1 of 8 texts were truncated to 512 tokens" in kbl_command.log
    assert "--max-length raises that, up to 2048" in kbl_command.log
    assert "each block is computed twice" in kbl_command.log
    assert kbl.load(tmp_path / "run").max_length == 2048


@pytest.mark.parametrize(("family", "expected"), [("modernbert", 0.0315), ("bert", 0.0176)])
def test_a_new_last_layer_starts_at_its_familys_scale(family, expected):
    """As measured in transformers for ModernBERT-base; for BERT, 0.02 cut at two deviations."""
    config = kbl.BertConfig.named(
        "base", family=family, num_layers=1, vocab_size=8, max_positions=8
    )
    kernel = kbl.Classifier(kbl.Encoder(config), 40).named_weights()["classifier/kernel"]
    assert kernel.numpy().std() == pytest.approx(expected, rel=0.03)
