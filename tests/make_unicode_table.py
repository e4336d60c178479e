"""Write text/unicode.json: what the `tokenizers` library does with every code point.

python tests/make_unicode_table.py
"""

import itertools
import json
from pathlib import Path

from tokenizers import normalizers, pre_tokenizers

TABLE = Path(__file__).parents[1] / "keras_bert_layers" / "text" / "unicode.json"
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]


def step(**switch):
    off = dict.fromkeys(["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], False)
    return normalizers.BertNormalizer(**off | switch).normalize_str


def ranges(holds):
    codes = [ord(character) for character in CHARACTERS if holds(character)]
    runs = [list(run) for _, run in itertools.groupby(enumerate(codes), lambda x: x[1] - x[0])]
    return [[run[0][1], run[-1][1]] for run in runs]


def changes(normalise):
    return {c: form for c in CHARACTERS if (form := normalise(c)) not in (c, "") and not hangul(c)}


def hangul(character):
    return "가" <= character <= "힣"


def main():
    clean, strip = step(clean_text=True), step(strip_accents=True)
    chinese, split = step(handle_chinese_chars=True), pre_tokenizers.BertPreTokenizer()
    table = {
        "deleted": ranges(lambda c: clean(c) == ""),
        "space": ranges(lambda c: clean(c) == " "),
        "punctuation": ranges(lambda c: len(split.pre_tokenize_str(f"a{c}a")) == 3),
        "chinese": ranges(lambda c: chinese(c) != c),
        "accents": ranges(lambda c: strip(c) == ""),
        "unaccented": changes(strip),
        "lower": changes(step(lowercase=True)),
    }
    lines = [f'"{key}": {json.dumps(value, separators=",:")}' for key, value in table.items()]
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
