#!/bin/sh
# BERT-base on the TPU of the TPU VM that this runs on. Install as docs/install.md says.
# Give OUT as a gs:// URL, so that the run outlives the machine, and run this again to resume.
# Usage: tpu.sh VOCAB OUT CORPUS...
vocab=$1 out=$2
shift 2
exec kbl pretrain "$@" --vocab "$vocab" --size base --out "$out" --recipe paper \
    --strategy tpu:local --precision mixed_bfloat16 --optimizer lamb \
    --steps 125000 --batch-size 4096 --accumulate 8 --learning-rate 1.8e-3 --warmup 0.025
