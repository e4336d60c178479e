"""Make ONNX Runtime's and OpenVINO's forms of FOLDER/model, in FOLDER/peers.

    python convert.py FOLDER [int8]

This is a process of its own, so that its memory is not counted as theirs.
"""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

NAMES = {
    "input_ids": "token_ids",
    "attention_mask": "padding_mask",
    "token_type_ids": "segment_ids",
}


def to_onnx(folder, out, int8):
    import torch
    import transformers
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    kind = transformers.BertForSequenceClassification
    model = kind.from_pretrained(folder / "model", attn_implementation="eager").eval()

    sizes = heads, width = model.config.num_attention_heads, model.config.hidden_size

    def attend(layer, x, penalty):
        def split(y):
            return y.view(*y.size()[:-1], heads, width // heads).permute(0, 2, 1, 3)

        scores = split(layer.query(x)) @ split(layer.key(x)).transpose(-1, -2)
        weights = torch.softmax(scores / (width // heads) ** 0.5 + penalty, -1)
        joined = (weights @ split(layer.value(x))).permute(0, 2, 1, 3).contiguous()
        return joined.view(*joined.size()[:-2], width)

    class Plain(torch.nn.Module):
        """With attention in the form that the optimizer fuses, which transformers 5's is not."""

        def __init__(self):
            super().__init__()
            self.bert, self.classifier = model.bert, model.classifier

        def forward(self, input_ids, attention_mask, token_type_ids):
            x = self.bert.embeddings(input_ids=input_ids, token_type_ids=token_type_ids)
            penalty = (1.0 - attention_mask.unsqueeze(1).unsqueeze(2).float()) * -10000.0
            for block in self.bert.encoder.layer:
                x = block.attention.output(attend(block.attention.self, x, penalty), x)
                x = block.output(block.intermediate(x), x)
            return self.classifier(self.bert.pooler(x))

    sample = (torch.tensor([[1, 1, 0], [1, 1, 1]]),) * 3
    axes = {name: {0: "rows", 1: "length"} for name in NAMES}
    options = {"input_names": list(NAMES), "dynamic_axes": axes, "opset_version": 17}
    torch.onnx.export(Plain().eval(), sample, out / "plain.onnx", dynamo=False, **options)
    optimized = optimize_model(str(out / "plain.onnx"), "bert", *sizes)
    fused = {op: n for op, n in optimized.get_fused_operator_statistics().items() if n}
    assert fused.get("Attention") == model.config.num_hidden_layers, fused
    optimized.save_model_to_file(str(out / "optimized.onnx"))
    for name in ("plain", "optimized") if int8 else ():
        files = out / f"{name}.onnx", out / f"{name}-int8.onnx"
        quantize_dynamic(*files, per_channel=True, extra_options={"DefaultTensorType": 1})


def modernbert(folder, out):
    """From transformers' own model, whose attention OpenVINO then runs as one fused op."""
    import openvino
    import torch
    from sides import answering

    model, names = answering(folder / "model"), list(NAMES)[:2]
    sample = torch.ones(2, 200).long(), (torch.arange(200) < torch.tensor([[200], [9]])).long()
    axes = {name: {0: "rows", 1: "length"} for name in names}
    options = {"input_names": names, "dynamic_axes": axes, "opset_version": 17}
    torch.onnx.export(model, sample, out / "plain.onnx", dynamo=False, **options)
    inputs = [(name, [-1, -1]) for name in names]
    converted = openvino.convert_model(model, example_input=sample, input=inputs)
    openvino.save_model(converted, out / "float32.xml", compress_to_fp16=False)


def to_openvino(folder, out, int8):
    import nncf
    import openvino

    model = openvino.convert_model(out / "plain.onnx")
    openvino.save_model(model, out / "float32.xml", compress_to_fp16=False)
    if not int8:
        return
    texts = np.load(folder / "calibration.npz")
    rows = [
        {theirs: np.int64(texts[ours][row : row + 1, :length]) for theirs, ours in NAMES.items()}
        for row, length in enumerate(texts["padding_mask"].sum(1))
    ]
    model = nncf.quantize(model, nncf.Dataset(rows), model_type=nncf.ModelType.TRANSFORMER)
    openvino.save_model(model, out / "int8.xml", compress_to_fp16=False)


if __name__ == "__main__":
    if find_spec("openvino_telemetry"):
        sys.exit("openvino-telemetry reports usage over the network. Uninstall it first.")
    home = Path(sys.argv[1])
    (home / "peers").mkdir(exist_ok=True)
    if json.loads((home / "model/config.json").read_text())["model_type"] == "modernbert":
        modernbert(home, home / "peers")
    else:
        for convert in (to_onnx, to_openvino):
            convert(home, home / "peers", "int8" in sys.argv[2:])
