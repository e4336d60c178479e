"""One contestant in a process of its own, which times its work whenever it is asked to.

    python sides.py SIDE TASK FOLDER

FOLDER holds `model/` and `work.npz`. Each line of input names a workload; the reply is a line of
JSON with the seconds for each batch, the first outputs, and the peak memory.
"""

import json
import os
import re
import sys
import time
from pathlib import Path

import numpy as np

THREADS = len(os.sched_getaffinity(0))
OURS = ("token_ids", "segment_ids", "padding_mask")
THEIRS = ("input_ids", "token_type_ids", "attention_mask")


def renamed(batch, convert):
    return {theirs: convert(batch[ours]) for ours, theirs in zip(OURS, THEIRS, strict=True)}


def through_fit(model, targets_of):
    """Time the steps of `model.fit`, leaving out what it does once for each call."""
    import keras
    import tensorflow as tf

    def run(batches):
        marks = []
        clock = keras.callbacks.LambdaCallback(
            on_train_batch_begin=lambda batch, logs: marks.append(time.perf_counter()),
            on_train_batch_end=lambda batch, logs: marks.append(time.perf_counter()),
        )
        inputs = {name: x for name, x in batches[0].items() if name not in ("labels", "targets")}
        data = tf.data.Dataset.from_tensors((inputs, *targets_of(batches[0]))).repeat(len(batches))
        model.fit(data, callbacks=[clock], verbose=0, shuffle=False)
        return float(np.mean(np.diff(marks)[::2])), None

    return run


def batch_by_batch(step):
    def run(batches):
        began = time.perf_counter()
        outputs = [step(batch) for batch in batches]
        return (time.perf_counter() - began) / len(batches), outputs[0]

    return run


def ours(task, folder):
    import tensorflow as tf

    import keras_bert_layers as kbl

    if task == "infer":
        import tensorflow_text  # noqa: F401  (registers the tokenizer's op)

        saved = tf.saved_model.load(str(folder / "export" / "1"))

        def answer(batch):
            if "text" in batch:
                return saved.signatures["serving_default"](text=tf.constant(batch["text"]))[
                    "scores"
                ].numpy()
            return saved.signatures["tokens"](**{n: tf.constant(batch[n]) for n in OURS})[
                "logits"
            ].numpy()

        return batch_by_batch(answer)
    model = kbl.load(folder / "model")
    model.compile(kbl.optimizer(2e-5, steps=1000))
    if task == "tune":
        return through_fit(model, lambda b: [b["labels"]])
    return through_fit(model, lambda b: [{"mlm_logits": b["targets"], "nsp_logits": b["labels"]}])


def kerashub(task, folder, xla=False):
    import keras
    import keras_hub
    import tensorflow as tf

    backbone = keras_hub.models.Backbone.from_preset(str(folder / "preset"))
    if task == "pretrain":
        model = keras_hub.models.BertMaskedLM(backbone, preprocessor=None)
    else:
        model = keras_hub.models.BertTextClassifier(backbone, 2, preprocessor=None)
        model.output_dense.set_weights(list(np.load(folder / "head.npz").values()))
    if task == "infer":
        spec = dict.fromkeys(OURS, tf.TensorSpec((None, None), tf.int32))
        call = tf.function(lambda x: model(x), input_signature=[spec], jit_compile=xla)
        return batch_by_batch(lambda batch: call({name: batch[name] for name in OURS}).numpy())
    optimizer = keras.optimizers.AdamW(2e-5, 0.01, epsilon=1e-6, global_clipnorm=1.0)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer=optimizer, loss=loss, jit_compile=xla)
    if task == "tune":
        return through_fit(model, lambda b: [b["labels"]])
    return through_fit(model, lambda b: [b["targets"].clip(0), np.float32(b["targets"] >= 0)])


def pytorch(task, folder):
    import torch
    import transformers

    torch.set_num_threads(THREADS)
    kind = (
        transformers.BertForPreTraining
        if task == "pretrain"
        else transformers.BertForSequenceClassification
    )
    model = kind.from_pretrained(folder / "model").train(task != "infer")

    def tensor(array):
        return torch.from_numpy(array).long()

    if task == "infer":
        return batch_by_batch(
            torch.inference_mode()(lambda b: model(**renamed(b, tensor)).logits.numpy())
        )
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, eps=1e-6, fused=True)

    def step(batch):
        labels = {"labels": tensor(batch["labels"])}
        if task == "pretrain":
            targets = np.full(batch["token_ids"].shape, -100)
            np.put_along_axis(targets, batch["mask_positions"], batch["targets"], 1)
            labels = {"labels": tensor(targets), "next_sentence_label": labels["labels"]}
        model(**renamed(batch, tensor), **labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return batch_by_batch(step)


def onnx(task, folder, int8=False):
    import onnxruntime

    path = folder / "model.onnx"
    if not path.exists():
        import torch
        import transformers

        model = transformers.BertForSequenceClassification.from_pretrained(folder / "model").eval()
        names = ["input_ids", "attention_mask", "token_type_ids"]
        sample = {name: torch.tensor([[1, 1, 0], [1, 1, 1]]) for name in names}
        axes = {name: {0: "rows", 1: "length"} for name in names}
        torch.onnx.export(
            model, (), path, kwargs=sample, input_names=names, dynamic_axes=axes, dynamo=False
        )
    if int8:
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(path, path := folder / "int8.onnx", reduce_range=True, per_channel=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options)
    return batch_by_batch(lambda batch: session.run(None, renamed(batch, np.int64))[0])


SIDES = {
    "Ours": ours,
    "KerasHub": kerashub,
    "KerasHub, XLA": lambda *args: kerashub(*args, xla=True),
    "PyTorch": pytorch,
    "ONNX Runtime": onnx,
    "ONNX Runtime, int8": lambda *args: onnx(*args, int8=True),
}


def peak_mb():
    """Not `ru_maxrss`, which starts from the peak of the process that launched this one."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(side, task, folder):
    replies, sys.stdout = os.fdopen(os.dup(1), "w"), sys.stderr
    os.dup2(2, 1)  # libraries print; only replies may reach the caller
    workloads = {}
    for key, array in np.load(Path(folder) / "work.npz").items():
        name, index, column = key.split("/")
        workloads.setdefault(name, {}).setdefault(index, {})[column] = array
    run = SIDES[side](task, Path(folder))
    for line in sys.stdin:
        seconds, outputs = run(list(workloads[line.strip()].values()))
        outputs = None if outputs is None else outputs.tolist()
        print(
            json.dumps({"seconds": seconds, "outputs": outputs, "peak_mb": peak_mb()}),
            file=replies,
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
