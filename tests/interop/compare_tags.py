"""Compare a published tagger's entities, given words, with those of transformers' first tokens.

python -m tests.interop.compare_tags FILE.conll PYTHON_WITH_TRANSFORMERS
"""

import json
import subprocess
import sys

MODEL = "dslim/bert-base-NER"


def theirs(sentences):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForTokenClassification.from_pretrained(MODEL).eval()
    for words in sentences:
        inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        with torch.no_grad():
            best = model(**inputs).logits[0].argmax(-1).tolist()
        first = dict(zip(inputs.word_ids()[::-1], best[::-1], strict=True))
        yield [model.config.id2label[first[n]] if n in first else "O" for n in range(len(words))]


def main(path, python):
    from seqeval.metrics.sequence_labeling import get_entities

    import keras_bert_layers as kbl
    from tests.reading import read_tagged

    sentences = [sentence.words for sentence in read_tagged(path)]
    asked = json.dumps(sentences).encode()
    reply = subprocess.run([python, __file__], input=asked, check=True, stdout=subprocess.PIPE)
    rows = zip(
        sentences, kbl.predict(MODEL, words=sentences), json.loads(reply.stdout), strict=True
    )
    wrong = [words for words, row, tags in rows if get_entities(row["tags"]) != get_entities(tags)]
    print(f"{len(wrong)} of {len(sentences)} sentences differ.", *wrong[:5], sep="\n")
    return len(wrong) > 0


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(main(*sys.argv[1:]))
    json.dump(list(theirs(json.load(sys.stdin))), sys.stdout)
