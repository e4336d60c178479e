"""Write text/unicode.json: what the `tokenizers` library does with every code point.

python tests/make_unicode_table.py
"""

import itertools
import json
from pathlib import Path
from unicodedata import category, combining, normalize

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


def is_mark(c):
    """Whether a character continues a grapheme (UAX #29). The library shows this only by effect."""
    others = "\u0e33\u0eb3\u200c\u200d\uff9e\uff9f"
    tags_and_skin = "\U000e0020" <= c <= "\U000e007f" or "\U0001f3fb" <= c <= "\U0001f3ff"
    return category(c).startswith("M") or c in others or tags_and_skin


def reorders(c):
    """Whether the library sorts a mark: after one of the lowest class, or before the highest."""
    nfd = normalizers.NFD().normalize_str
    return nfd(c) == c and any(nfd(pair) != pair for pair in (c + "\u0334", "\u0345" + c))


def check_normal_forms():
    """The package takes normal forms from Python, for the characters that the library knows."""
    nfkd, strip = normalizers.NFKD().normalize_str, normalizers.StripAccents().normalize_str
    for c in CHARACTERS:
        assert nfkd(c) in (c, normalize("NFKD", c))
        # Every mark that NFKD sorts is then stripped, so the order does not matter there.
        assert not reorders(c) or (combining(c) and not strip(c))


def main():
    check_normal_forms()
    clean, strip = step(clean_text=True), step(strip_accents=True)
    chinese, split = step(handle_chinese_chars=True), pre_tokenizers.BertPreTokenizer()
    gpt2 = pre_tokenizers.ByteLevel(add_prefix_space=False).pre_tokenize_str
    table = {
        "deleted": ranges(lambda c: clean(c) == ""),
        "space": ranges(lambda c: clean(c) == " "),
        "punctuation": ranges(lambda c: len(split.pre_tokenize_str(f"a{c}a")) == 3),
        "chinese": ranges(lambda c: chinese(c) != c),
        "accents": ranges(lambda c: strip(c) == ""),
        "unaccented": changes(strip),
        "lower": changes(step(lowercase=True)),
        "white": ranges(lambda c: not pre_tokenizers.WhitespaceSplit().pre_tokenize_str(c)),
        "letters": ranges(lambda c: len(gpt2(f"a{c}")) == 1),
        "numbers": ranges(lambda c: len(gpt2(f"1{c}")) == 1),
        "marks": ranges(is_mark),
        "controls": ranges(lambda c: category(c) in ("Cc", "Cf", "Zl", "Zp") and not is_mark(c)),
        "decomposes": ranges(lambda c: normalizers.NFKD().normalize_str(c) != c),
        "reorders": ranges(reorders),
        "stripped": ranges(lambda c: not normalizers.StripAccents().normalize_str(c)),
    }
    lines = [f'"{key}": {json.dumps(value, separators=",:")}' for key, value in table.items()]
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
