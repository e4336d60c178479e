"""The memory that long rows take, in answering and in training.

python -m benchmarks.long_rows --data DIR
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.inference import paragraphs
from benchmarks.quality import GRANITE, MODERNBERT
from benchmarks.scaling import KBL, peak_of

STEPS = {
    "on 8 rows of 8 tokens": ["--batch-size", "8", "--max-length", "8"],
    "on 8 rows of 512, `--no-remat`": ["--batch-size", "8", "--no-remat"],
    "on 8 rows of 512, `--remat`": ["--batch-size", "8", "--remat"],
    "with the defaults: 32 rows of 512": [],
}


def measures(prose, folder):
    rows = [{"text": prose[n * 5000 :][:50_000], "label": "ab"[n % 2]} for n in range(32)]
    (one := folder / "one.jsonl").write_text(json.dumps(rows[0]) + "\n")
    (train := folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    yield "`kbl predict` with granite, on 8,192 tokens", [KBL, "predict", GRANITE, "--input", one]
    for number, (name, flags) in enumerate(STEPS.items()):
        job = ["finetune", "classify", "--model", MODERNBERT, "--train", train, "--steps", "1"]
        job += ["--long-texts", "start"]  # or else a batch would hold thousands of windows
        yield f"ModernBERT-base, a step {name}", [KBL, *job, "--out", folder / str(number), *flags]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    prose = " ".join(paragraphs(parser.parse_args()))
    print("| Work | Peak MB |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for work, command in measures(prose, Path(scratch)):
            print(f"| {work} | {peak_of(command, Path(scratch, 'out')):,.0f} |", flush=True)


if __name__ == "__main__":
    main()
