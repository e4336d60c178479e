"""Fine-tune for question answering in transformers, and print the answers to the dev questions.

    python transformers_qa.py MODEL EPOCHS RATE BATCH SEED < FILES.json

The input is the paths of the training file and the dev file, both JSON Lines.
"""

import json
import sys
from pathlib import Path

import torch
import transformers

LONGEST_ANSWER = 30
NAMES = ("input_ids", "token_type_ids", "attention_mask")


def windows(tokenizer, path):
    """The file's rows, and one dict for each window of each."""
    rows = [json.loads(line) for line in Path(path).read_text().splitlines()]
    encoded = tokenizer(
        [row["question"] for row in rows],
        [row["context"] for row in rows],
        truncation="only_second",
        max_length=384,
        stride=128,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    found = []
    for index, number in enumerate(encoded["overflow_to_sample_mapping"]):
        slots = [slot for slot, side in enumerate(encoded.sequence_ids(index)) if side == 1]
        offsets, answers = encoded["offset_mapping"][index], rows[number]["answers"]
        start = answers["answer_start"][0]
        end = start + len(answers["text"][0])
        span = (0, 0)
        if offsets[slots[0]][0] <= start and end <= offsets[slots[-1]][1]:
            touched = [
                slot for slot in slots if offsets[slot][1] > start and offsets[slot][0] < end
            ]
            span = (touched[0], touched[-1])
        inputs = {name: encoded[name][index] for name in NAMES}
        found.append(
            {"row": number, "inputs": inputs, "slots": slots, "offsets": offsets, "span": span}
        )
    return rows, found


def batches(tokenizer, found, shuffle, size=32):
    order = torch.randperm(len(found)) if shuffle else torch.arange(len(found))
    for indices in order.split(size):
        batch = [found[index] for index in indices]
        yield batch, tokenizer.pad([window["inputs"] for window in batch], return_tensors="pt")


def train(model, epoch, epochs, rate):
    """`epoch()` gives the model's keyword arguments for each step."""
    groups = [
        {
            "params": [p for p in model.parameters() if (p.ndim > 1) == decays],
            "weight_decay": 0.01 * decays,
        }
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, rate, eps=1e-6, fused=True)
    steps = [step for _ in range(epochs) for step in epoch()]
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(steps) // 10, len(steps))
    model.train()
    for step in steps:
        model(**step).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


def with_spans(tokenizer, found, size):
    for batch, inputs in batches(tokenizer, found, shuffle=True, size=size):
        starts, ends = torch.tensor([window["span"] for window in batch]).T
        yield {**inputs, "start_positions": starts, "end_positions": ends}


@torch.no_grad()
def answer(model, tokenizer, rows, found):
    best = [(-float("inf"), "")] * len(rows)
    model.eval()
    for batch, inputs in batches(tokenizer, found, shuffle=False):
        outputs = model(**inputs)
        for window, starts, ends in zip(
            batch, outputs.start_logits, outputs.end_logits, strict=True
        ):
            slots, offsets, row = window["slots"], window["offsets"], window["row"]
            sums = starts[slots, None] + ends[None, slots]
            sums[torch.ones_like(sums).triu().tril(LONGEST_ANSWER - 1) == 0] = -float("inf")
            first, last = divmod(int(sums.argmax()), len(slots))
            text = rows[row]["context"][offsets[slots[first]][0] : offsets[slots[last]][1]]
            best[row] = max(best[row], (float(sums.max()), text))
    return [text for _, text in best]


def main(name, epochs, rate, size, seed):
    train_path, dev_path = json.load(sys.stdin)
    torch.manual_seed(int(seed))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.BertForQuestionAnswering.from_pretrained(name)
    found = windows(tokenizer, train_path)[1]
    train(model, lambda: with_spans(tokenizer, found, int(size)), int(epochs), float(rate))
    print(json.dumps(answer(model, tokenizer, *windows(tokenizer, dev_path))))


if __name__ == "__main__":
    main(*sys.argv[1:])
