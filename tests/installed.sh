#!/bin/sh
# Install the last commit from a git URL, outside the checkout, with no extras and the newest
# dependencies but for any given as arguments, and run the main job there.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"${PYTHON:-python3}" -m venv env
env/bin/pip install --quiet --no-compile "git+file://$root@$(git -C "$root" rev-parse HEAD)" "$@"

env/bin/python - <<'PYTHON'
from importlib import metadata

tops = {file.parts[0] for file in metadata.files("keras-bert-layers")} - {".."}
assert {top for top in tops if not top.endswith(".dist-info")} == {"keras_bert_layers"}, tops
print("Keras", metadata.version("keras"), "and TensorFlow", metadata.version("tensorflow"))
PYTHON

env/bin/kbl finetune classify --model google/bert_uncased_L-2_H-128_A-2 --epochs 20 --batch-size 16 \
    --train "$root/training/data/reviews.tsv" --strategy mirrored:2 --accumulate 2 --out run
env/bin/kbl export run --out served
env/bin/kbl check served/1
env/bin/kbl predict served/1 "The staff were kind and helpful." | grep '"label": "positive"'
env/bin/kbl convert run --to keras --out run.keras
env/bin/kbl predict run.keras "The staff were rude and slow." | grep '"label": "negative"'
TF_USE_LEGACY_KERAS=1 env/bin/kbl predict run "Tea." 2>&1 | grep -F 'pip install ".[tf-keras]"'
