"""Small collections to search, as BEIR and TREC lay them out."""

import json
import random

from tests.helpers import WORDS


def random_collection(documents=150, queries=12, seed=0):
    """Grades run from -1 to 3. Some documents are copies, and one query has nothing relevant."""
    rng = random.Random(seed)

    def text():
        return " ".join(rng.choices(WORDS.split(), k=rng.randint(3, 6)))

    texts = [text() for _ in range(documents * 4 // 5)]
    corpus = {f"d{n}": texts[n % len(texts)] for n in range(documents)}
    asked = {f"q{n}": text() for n in range(queries)}
    judged = [
        (q, d, rng.randint(-1, 3)) for q in asked for d in rng.sample([*corpus], documents // 6)
    ]
    return corpus, asked, [(q, d, grade if q != "q1" else 0) for q, d, grade in judged]


def write_beir(folder, corpus, queries, **splits):
    (folder / "qrels").mkdir(parents=True)
    for name, texts in {"corpus": corpus, "queries": queries}.items():
        records = ({"_id": key, "text": text, "metadata": {}} for key, text in texts.items())
        (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in records))
    for split, judged in splits.items():
        lines = ("\t".join(map(str, x)) for x in [("query-id", "corpus-id", "score"), *judged])
        (folder / "qrels" / f"{split}.tsv").write_text("\n".join(lines) + "\n")
    return folder


def write_trec(folder, corpus, queries, judged):
    folder.mkdir(exist_ok=True)
    for name, texts in {"collection": corpus, "queries": queries}.items():
        lines = (f"{key}\t{text}\n" for key, text in texts.items())
        (folder / f"{name}.tsv").write_text("".join(lines), "utf-8")
    (folder / "qrels.txt").write_text("".join(f"{q} 0 {d} {grade}\n" for q, d, grade in judged))
    return folder
