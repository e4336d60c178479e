"""The files that experiments train and score on: whole, sampled, or put together from others."""

import json
import random
from dataclasses import dataclass

from keras_bert_layers.data.corpus import read_corpus
from tests.reading import read_entities, read_labelled, read_squad


@dataclass(frozen=True)
class Part:
    """A file, or a seeded sample of its records."""

    name: str
    rows: int | None = None
    longest_context: int = 1 << 30

    def write(self, data, folder):
        source = data / self.name
        if self.rows is None:
            return source
        if source.suffix == ".json" and "cluener" not in self.name:
            rows = [q for q in read_squad(source) if len(q.context) <= self.longest_context]
            records, gap = [json.dumps(flat_question(row)) for row in rows], "\n"
        else:
            gap = "\n\n" if "-ner" in self.name or source.suffix == ".conll" else "\n"
            records = source.read_text("utf-8").replace("\n\t\n", "\n\n").strip().split(gap)
        path = folder / f"{self.rows}-{source.name}"
        path.write_text(gap.join(random.Random(0).sample(records, self.rows)) + "\n", "utf-8")
        return path


def flat_question(row):
    answers = {
        "text": [answer.text for answer in row.answers],
        "answer_start": [-1 if answer.start is None else answer.start for answer in row.answers],
    }
    return {"id": row.id, "question": row.question, "context": row.context, "answers": answers}


@dataclass(frozen=True)
class Buried:
    """A hundred words of Wikipedia, with a sentence on films or on medicine after the first 70."""

    reviews: str
    abstracts: str
    prose: str
    rows: int

    def write(self, data, folder):
        rng, words = (
            random.Random(0),
            " ".join(filter(None, read_corpus(data / self.prose))).split(),
        )
        sentences = {
            "films": [
                text for text in read_labelled(data / self.reviews)["text"] if len(text) > 60
            ],
            "medicine": [row.text for row in read_entities(data / self.abstracts)],
        }
        with (path := folder / f"{self.rows}.jsonl").open("w") as file:
            for label in rng.choices([*sentences], k=self.rows):
                start, at = rng.randrange(len(words) - 100), rng.randrange(70, 100)
                before, after = words[start : start + at], words[start + at : start + 100]
                text = " ".join([*before, ".", rng.choice(sentences[label]), *after])
                print(json.dumps({"text": text, "label": label}), file=file)
        return path
