"""Fine-tune a classifier or a tagger in transformers, and print its labels for the dev rows.

    python transformers_labels.py MODEL EPOCHS RATE BATCH SEED < ROWS.json

The input is the training rows and the dev rows. A row is a text and its label, or a list of words
and their tags.
"""

import json
import sys

import torch
import transformers
from transformers_qa import train


def encoded(tokenizer, rows, labels):
    """A batch's inputs. A word's tag is on its first token."""
    texts, given = map(list, zip(*rows, strict=True))
    words = isinstance(texts[0], list)
    if words:  # a byte-level tokenizer knows a word by the space before it
        texts = [[f" {word}" for word in text] for text in texts]
    inputs = tokenizer(texts, is_split_into_words=words, padding=True, return_tensors="pt")
    if not words:
        return {**inputs, "labels": torch.tensor([labels.index(label) for label in given])}
    targets = torch.full(inputs["input_ids"].shape, -100)
    for row, tags in enumerate(given):
        for word, tag in enumerate(tags):
            targets[row, inputs.word_to_tokens(row, word).start] = labels.index(tag)
    return {**inputs, "labels": targets}


@torch.no_grad()
def answers(model, batches, labels):
    for batch in batches:
        for best, targets in zip(model(**batch).logits.argmax(-1), batch["labels"], strict=True):
            yield [labels[index] for index in best[targets >= 0]] if best.ndim else labels[best]


def main(name, epochs, rate, size, seed):
    torch.manual_seed(int(seed))
    rows, dev = json.load(sys.stdin)
    words = isinstance(rows[0][0], list)
    labels = sorted({x for _, given in rows + dev for x in (given if words else [given])})
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    kind = getattr(transformers, f"AutoModelFor{'Token' if words else 'Sequence'}Classification")
    model = kind.from_pretrained(name, num_labels=len(labels))

    def batches(rows, order):
        parts = order(len(rows)).split(int(size))
        return (encoded(tokenizer, [rows[index] for index in part], labels) for part in parts)

    train(model, lambda: batches(rows, torch.randperm), int(epochs), float(rate))
    print(json.dumps(list(answers(model.eval(), batches(dev, torch.arange), labels))))


if __name__ == "__main__":
    main(*sys.argv[1:])
