"""Time the layers alone on JAX, beside transformers, on whatever accelerator there is.

It needs Keras, JAX, PyTorch and transformers, and no TensorFlow, network or data: the weights and
ids are random. From the repository's root:

    KERAS_BACKEND=jax python -m benchmarks.layers_on_jax [--size base] [--dtype bfloat16]
"""

import argparse
import os
import statistics
import tempfile
import time

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the device

import jax
import keras
import numpy as np
import torch
import transformers

import keras_bert_layers as kbl


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="base")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="bfloat16")
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()

    keras.mixed_precision.set_global_policy(args.dtype.replace("b", "mixed_b"))
    encoder = kbl.Encoder(kbl.BertConfig.named(args.size))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory() as folder:
        kbl.save(encoder, folder)
        peer = transformers.BertModel.from_pretrained(folder).to(device, getattr(torch, args.dtype))
    weights = [v.value for v in encoder.trainable_variables]
    state = [v.value for v in encoder.non_trainable_variables]
    forward = jax.jit(
        lambda weights, x: encoder.stateless_call(weights, state, x)[0]["pooled_output"]
    )

    def compare(shape):
        ids = np.random.default_rng(0).integers(1000, 30000, shape, dtype="int32")
        ours = jax.device_put(
            {"token_ids": ids, "segment_ids": ids * 0, "padding_mask": ids * 0 + 1}
        )
        theirs = torch.from_numpy(ids).to(device)
        sides = [
            lambda: np.asarray(forward(weights, ours), "float32"),
            torch.inference_mode()(lambda: peer(theirs).pooler_output.float().cpu().numpy()),
        ]
        difference = np.abs(sides[0]() - sides[1]()).max()
        times = [[], []]
        for _ in range(args.rounds):
            for side, taken in zip(sides, times, strict=True):
                began = time.perf_counter()
                side()
                taken.append(1000 * (time.perf_counter() - began))
        cells = " | ".join(f"{statistics.median(taken):.2f}" for taken in times)
        print(f"| {shape[0]} x {shape[1]} | {cells} | {difference:.1e} |")

    print(f"BERT-{args.size} in {args.dtype} on {jax.devices()[0].device_kind} and {device}\n")
    print("| Batch | Ours, ms | transformers, ms | Largest difference |\n| --- | --- | --- | --- |")
    for shape in [(1, 16), (32, 128), (8, 512)]:
        compare(shape)


if __name__ == "__main__":
    main()
