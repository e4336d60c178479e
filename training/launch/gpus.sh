#!/bin/sh
# BERT-base on every GPU of one machine. It needs pip install ".[cuda]".
# Run it again to resume.
# Usage: gpus.sh VOCAB OUT CORPUS...
vocab=$1 out=$2
shift 2
exec kbl pretrain "$@" --vocab "$vocab" --size base --out "$out" --recipe paper \
    --steps 1000000 --batch-size 256 --accumulate 2 --learning-rate 1e-4 --warmup 0.01
