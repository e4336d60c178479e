"""Write expected/published.json: what transformers gives for some published models.

.venv-peers/bin/python tests/make_expected.py
"""

import json
from pathlib import Path

import sentence_transformers
import torch
import transformers

LARGE_QA = "google-bert/bert-large-uncased-whole-word-masking-finetuned-squad"
STORY = (
    "Marta Lindqvist opened the Harbour Bakery in Gothenburg in 2009. Before that she spent six "
    "years at Siemens in Munich, where she learned German and came to miss Swedish bread."
)


def rounded(tensor):
    return (torch.as_tensor(tensor).double() * 1e6).round().div(1e6).tolist()


def pretrained(name, text, text_pair):
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        text, text_pair, padding=True, return_tensors="pt"
    )
    model = transformers.BertForPreTraining.from_pretrained(name, attn_implementation="eager")
    outputs = model(**inputs, output_hidden_states=True, output_attentions=True)
    real = inputs["attention_mask"] > 0
    return {
        "text": text,
        "text_pair": text_pair,
        "token_ids": inputs["input_ids"].tolist(),
        "last_states": rounded(outputs.hidden_states[-1][real][:, ::32]),
        "cls_of_each_block": rounded(torch.stack(outputs.hidden_states)[:, 0, 0, ::64]),
        "last_attention": rounded(outputs.attentions[-1][0, :, 0, :4]),
        "mlm_logits_at_3": rounded(outputs.prediction_logits[:, 3, ::400]),
        "nsp_logits": rounded(outputs.seq_relationship_logits),
    }


def fill_mask(name, text):
    found = transformers.pipeline("fill-mask", name)(text)
    return {"text": text, "masks": [{"token": c["token_str"], "score": c["score"]} for c in found]}


def tagger(name, texts):
    found = transformers.pipeline("ner", name, aggregation_strategy="first")(texts)
    rows = [
        [[e["entity_group"], e["start"], e["end"], float(e["score"])] for e in r] for r in found
    ]
    return {"text": texts, "entities": rows}


def answerer(name, questions):
    """transformers 5 has no QA pipeline, so this searches its logits for the likeliest span."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.BertForQuestionAnswering.from_pretrained(name)
    answers = []
    for question in questions:
        inputs = tokenizer(question, STORY, return_tensors="pt")
        slots = [0] + [slot for slot, side in enumerate(inputs.sequence_ids()) if side == 1]
        outputs = model(**inputs)
        starts, ends = (
            x[0, slots].softmax(0)[1:] for x in (outputs.start_logits, outputs.end_logits)
        )
        spans = torch.outer(starts, ends).triu().tril(29)
        first, last = (slots[1 + index] for index in divmod(int(spans.argmax()), len(ends)))
        offsets = inputs.token_to_chars(first).start, inputs.token_to_chars(last).end
        answers.append([*offsets, float(spans.max())])
    return {"question": questions, "context": [STORY] * len(questions), "answers": answers}


def ranker(name, text, text_pair):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.BertForSequenceClassification.from_pretrained(name)
    logits = model(**tokenizer(text, text_pair, padding=True, return_tensors="pt")).logits
    return {"text": text, "text_pair": text_pair, "scores": rounded(logits[:, 0])}


def embedder(name, texts):
    vectors = sentence_transformers.SentenceTransformer(name).encode(texts)
    return {"text": texts, "embeddings": rounded(vectors[:, ::8])}


@torch.no_grad()
def main():
    questions = ["Who opened the bakery?", "Where did she learn German?", "When did it open?"]
    expected = {
        "google-bert/bert-base-uncased": pretrained(
            "google-bert/bert-base-uncased",
            ["Snow is [MASK] in Köln.", "Good tea."],
            ["It melts by noon.", "Penguins cannot fly, but they swim very well indeed."],
        ),
        "google-bert/bert-base-chinese": pretrained(
            "google-bert/bert-base-chinese",
            ["我喜[MASK]图书馆。", "好茶。"],
            ["那里很安静。", "会议在杭州举行，为期3天。"],
        ),
        "fill-mask": fill_mask("google-bert/bert-base-uncased", "Snow is [MASK]."),
        "dslim/bert-base-NER": tagger(
            "dslim/bert-base-NER",
            [STORY, "Zoë O'Neill-Smith left New York for the U.N. in Köln.", "no"],
        ),
        LARGE_QA: answerer(LARGE_QA, questions),
        "cross-encoder/ms-marco-MiniLM-L6-v2": ranker(
            "cross-encoder/ms-marco-MiniLM-L6-v2", questions[:2], [STORY, "Tea is a drink."]
        ),
        "sentence-transformers/all-MiniLM-L6-v2": embedder(
            "sentence-transformers/all-MiniLM-L6-v2", ["Good tea.", STORY * 8]
        ),
    }
    lines = (
        f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}"
        for key, value in expected.items()
    )
    path = Path(__file__).with_name("expected") / "published.json"
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main()
