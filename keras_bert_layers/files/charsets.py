"""Telling from its bytes whether a file is text, and in which encoding."""

import codecs
import re

import charset_normalizer

# The UTF-32 marks come first: the little-endian one starts with that of UTF-16.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
ASCII = re.compile(r"[\x00-\x7f]+")


def decode_start(data: bytes, encoding: str, errors: str = "replace") -> str:
    """Decode bytes that may stop in the middle of a character."""
    return codecs.getincrementaldecoder(encoding)(errors).decode(data)


def is_binary(text: str) -> bool:
    """Whether control characters are too many to be strays. In random bytes a tenth are."""
    return len(CONTROL.findall(text)) > max(2, len(text) // 25)


def unicode_form(head: bytes) -> str | None:
    """The encoding shown by a byte-order mark, or by the zero bytes of UTF-16 without one."""
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    if max(even, odd) > 2 * min(even, odd) + 2:
        text = decode_start(head, encoding)
        if "\ufffd" not in text and re.search(r"[\n\r ]", text):
            return encoding
    return None


def is_utf8(sample: bytes) -> bool:
    """Whether the sample is UTF-8, perhaps damaged. Other encodings give many more bad bytes."""
    text = ASCII.sub("", decode_start(sample, "utf-8", "surrogateescape"))
    bad = len(re.findall(r"[\udc80-\udcff]", text))
    return bad <= len(text) / 3


def guess_legacy(sample: bytes) -> str | None:
    """The likeliest encoding of text that is not Unicode.

    Statistical detection is unreliable on a few accents or a few Chinese words among ASCII,
    so the two encodings that matter most are recognised by rule.
    """
    if _is_chinese(sample):
        return "gb18030"
    if _is_western(sample):
        return "cp1252"
    whole_lines = sample[: sample.rfind(b"\n") + 1] or sample
    match = charset_normalizer.from_bytes(whole_lines).best()
    return match.encoding if match else None


def _is_chinese(sample: bytes) -> bool:
    text = ASCII.sub("", decode_start(sample, "gb18030"))
    codes = [character.encode("gb2312", "ignore") for character in text]
    # Rows A1 to A3 of GB2312 hold punctuation, and B0 to D7 the everyday characters.
    rows = [code[0] for code in codes if code and (code[0] <= 0xA3 or 0xB0 <= code[0] <= 0xD7)]
    korean = len(rows) > 20 and max(rows) <= 0xC8  # EUC-KR fills the same rows, up to C8
    return text.count("\ufffd") <= len(text) // 100 and len(rows) > len(text) / 2 and not korean


def _is_western(sample: bytes) -> bool:
    """Whether the bytes above ASCII stand mostly alone, as accents and curly quotes do."""
    runs = re.findall(rb"[\x80-\xff]+", sample)
    high = sum(map(len, runs))
    alone = high < 1.5 * len(runs) or max(map(len, runs)) <= 2
    return alone and high < len(sample) / 3 and "\ufffd" not in decode_start(sample, "cp1252")
