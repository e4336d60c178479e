"""A contestant of `benchmarks.gpu`, which answers as those of `sides.py` do.

FOLDER holds `race.json`, with the model's sizes and our data, and `work.npz`, with the same data as
the peers' batches. Weights are random, and memory is the GPU's where there is one.
"""

import json
import sys
import time
from functools import partial

import numpy as np
import sides

PLANNED_EPOCHS = 200  # so that the shapes hold the fullest batch of a long run


def race_in(folder):
    return json.loads((folder / "race.json").read_text())


def padded(batch, length):
    extra = (0, 0), (0, length - batch["token_ids"].shape[1])
    return batch | {name: np.pad(batch[name], extra) for name in sides.OURS}


def at_one_length(batches):
    longest = max(batch["token_ids"].shape[1] for batch in batches)
    return [padded(batch, -(-longest // 8) * 8) for batch in batches]


def second_epoch(model, data, epochs):
    """Its seconds. Keras reads the logs at an epoch's end, and so waits for the device."""
    import keras

    ends = []

    def note(epoch, logs):
        ends.append(time.perf_counter())
        model.stop_training = epoch == 1

    clock = keras.callbacks.LambdaCallback(on_epoch_end=note)
    model.fit(data, epochs=epochs, callbacks=[clock], verbose=0, shuffle=False)
    return ends[1] - ends[0], None


def our_model(race):
    import keras_bert_layers as kbl

    tokenizer = kbl.Tokenizer.load(race["vocabulary"]).replace(max_length=race["length"])
    config = kbl.BertConfig.named(race["size"], family=race["family"])
    encoder = kbl.Encoder(config, tokenizer)
    if "corpus" in race["columns"]:
        return kbl.Pretrainer(encoder, nsp=race["family"] == "bert", max_length=race["length"])
    return kbl.Classifier(encoder, 2, max_length=race["length"])


def ours(task, folder, fast=True):
    import keras

    import keras_bert_layers as kbl

    keras.mixed_precision.set_global_policy("mixed_bfloat16" if fast else "float32")
    race = race_in(folder)
    model = our_model(race)
    model.compile(kbl.optimizer(2e-5, steps=10**7), jit_compile=fast, dropout=race["dropout"])
    data = kbl.dataset(model, batch_size=race["rows"], **race["columns"])
    return lambda batches: second_epoch(model, data, PLANNED_EPOCHS)


def kerashub(task, folder):
    import keras
    import keras_hub
    import tensorflow as tf

    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    race = race_in(folder)
    sizes = (race["config"][x] for x in ("num_layers", "num_heads", "hidden_size"))
    inner = race["config"]["intermediate_size"]
    backbone = keras_hub.models.BertBackbone(30522, *sizes, inner, dropout=race["dropout"])
    if task == "pretrain":
        model = keras_hub.models.BertMaskedLM(backbone, preprocessor=None)
    else:
        model = keras_hub.models.BertTextClassifier(backbone, 2, preprocessor=None)
    optimizer = keras.optimizers.AdamW(2e-5, 0.01, epsilon=1e-6, global_clipnorm=1.0)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer=optimizer, loss=loss, jit_compile=True)

    def run(batches):
        batches = at_one_length(batches)
        columns = {name: np.stack([batch[name] for batch in batches]) for name in batches[0]}
        targets = columns["targets"].clip(0) if task == "pretrain" else columns["labels"]
        inputs = {name: columns[name] for name in model.input}
        data = tf.data.Dataset.from_tensor_slices((inputs, targets)).prefetch(2)
        return second_epoch(model, data, 2)

    return run


def their_model(task, race):
    import transformers

    config = race["config"]
    sizes = {name: config[name] for name in ("hidden_size", "intermediate_size")}
    sizes |= {"num_hidden_layers": config["num_layers"], "num_attention_heads": config["num_heads"]}
    sizes["vocab_size"] = 30528  # a multiple of 64
    if race["family"] == "modernbert":
        ids = dict.fromkeys(f"{name}_token_id" for name in ("pad", "bos", "eos", "cls", "sep"))
        return transformers.ModernBertForMaskedLM(transformers.ModernBertConfig(**sizes, **ids))
    rates = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), race["dropout"])
    head = "PreTraining" if task == "pretrain" else "SequenceClassification"
    return getattr(transformers, f"BertFor{head}")(transformers.BertConfig(**sizes, **rates))


def their_loss(model, batch, static):
    """Pretraining gets no mask, as if its rows were all full, and projects only the masked ones."""
    from torch.nn.functional import cross_entropy

    inputs = {"input_ids": batch["token_ids"], "token_type_ids": batch["segment_ids"]}
    if "targets" not in batch:
        mask = batch["padding_mask"]
        mask = mask.bool()[:, None, None] if static else mask  # then it never looks at the values
        return cross_entropy(model(**inputs, attention_mask=mask).logits, batch["labels"])
    positions = batch["mask_positions"][:, :, None].expand(-1, -1, model.config.hidden_size)
    targets = batch["targets"].flatten()
    if "labels" not in batch:
        states = model.model(input_ids=batch["token_ids"]).last_hidden_state.gather(1, positions)
        return cross_entropy(model.decoder(model.head(states)).flatten(0, 1), targets)
    states, pooled = model.bert(**inputs).to_tuple()
    words, follows = model.cls(states.gather(1, positions), pooled)
    return cross_entropy(words.flatten(0, 1), targets) + cross_entropy(follows, batch["labels"])


def as_cuda_graph(step, sample):
    import torch

    held, side = {name: x.cuda() for name, x in sample.items()}, torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(held)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step(held)

    def replay(batch):
        for name, x in batch.items():
            held[name].copy_(x, non_blocking=True)
        graph.replay()

    return replay


def pytorch(task, folder, compiled=False, cudnn=False):
    import torch
    import transformers

    device = "cuda" if torch.cuda.is_available() else "cpu"
    captured = compiled and device == "cuda"
    model = their_model(task, race_in(folder)).to(device).train()
    options = {"eps": 1e-6, "fused": True, "capturable": captured}
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, **options)
    if cudnn:
        torch.backends.cuda.enable_flash_sdp(False)
        torch.backends.cuda.enable_mem_efficient_sdp(False)
    if compiled and task == "pretrain":  # it would make a mask, which rules out the best kernels
        transformers.models.bert.modeling_bert.create_bidirectional_mask = lambda *_, **__: None
    loss_of = partial(their_loss, model, static=compiled)
    loss_of = torch.compile(loss_of, dynamic=False) if compiled else loss_of

    def step(batch):
        batch = {name: x.to(device, non_blocking=True) for name, x in batch.items()}
        with torch.autocast(device, torch.bfloat16, cache_enabled=False):
            loss = loss_of(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    def tensor(array):
        values = torch.from_numpy(array).long()
        return values.pin_memory() if device == "cuda" else values

    ready = []

    def run(batches):
        batches = at_one_length(batches) if compiled else batches
        batches = [{name: tensor(x) for name, x in batch.items()} for batch in batches]
        if not ready:
            ready.append(as_cuda_graph(step, batches[0]) if captured else step)
        began = time.perf_counter()
        for batch in batches:
            ready[0](batch)
        next(model.parameters()).sum().item()  # waits for the device
        return time.perf_counter() - began, None

    return run


SIDES = {
    "Ours": ours,
    "Ours, float32 without XLA": partial(ours, fast=False),
    "KerasHub": kerashub,
    "PyTorch": pytorch,
    "PyTorch, compiled/flash": partial(pytorch, compiled=True),
    "PyTorch, compiled/cuDNN": partial(pytorch, compiled=True, cudnn=True),
}


def peak_mb():
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 1e6
    if (tf := sys.modules.get("tensorflow")) and tf.config.get_visible_devices("GPU"):
        return tf.config.experimental.get_memory_info("GPU:0")["peak"] / 1e6
    return sides.peak_mb()


if __name__ == "__main__":
    sides.main(*sys.argv[1:], SIDES, peak_mb)
