"""The two kinds of `tokenizer.json` that BERT's relatives have: byte-level BPE and Unigram.

A Tokenizer keeps such a file's text whole. Whatever in it we would not run is refused here.
"""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from keras_bert_layers.errors import InputError

Json = Mapping[str, Any]  # an object in a tokenizer's file, not yet checked
Step = Json  # of a normalizer, a pre-tokenizer or a post-processor

SPECIAL_TOKENS = ("<pad>", "<unk>", "<s>", "</s>", "<mask>")
SPACE = "▁"
# Bytes as characters that print. Those that do not are moved, in order, to U+0100 and on.
_PRINTING = [*range(33, 127), *range(161, 173), *range(174, 256)]
_MOVED = [byte for byte in range(256) if byte not in _PRINTING]
_BYTE_OF = {byte: byte for byte in _PRINTING} | dict(enumerate(_MOVED, 256))
ALPHABET = sorted(_BYTE_OF, key=_BYTE_OF.__getitem__)  # the code point of each byte
_NEVER_IN_UTF8 = (0xC0, 0xC1, *range(0xF5, 0x100))
_UNSUPPORTED = (
    *("byte_fallback", "continuing_subword_prefix", "end_of_word_suffix"),
    *("dropout", "ignore_merges"),
)
RUNS_OF_SPACES = {"Regex": " {2,}"}
RUNS_OF_WHITE = {"Regex": r"\s{2,}|[\n\r\t]"}
METASPACE = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": "always", "split": True}
_ROWS = re.compile(r"(\S+) A (\S+) \| \1 A \2 (?:(\2 B \2)|(B' \2')|B \2)")


class Layout(NamedTuple):
    """How a post-processor lays out a row."""

    cls: str
    sep: str
    two_separators: bool
    segments: bool


class Pipeline(NamedTuple):
    """A parsed and checked `tokenizer.json`.

    Attributes:
        scores: each piece's score, by id; None for a piece that the model never produces.
        unknown: for Unigram, the token for what no piece spells.
        normalizers: the steps that a text goes through before it is cut into words.
        normalized: the whole tokens that are looked for after those steps. Others are before.
        takes_spaces: the ids of whole tokens that swallow the white space before them.
        adds_space: for bytes, whether a text is given a space in front.
        only_spaces: for Unigram, whether only U+0020 separates words, and a spare one is a token.
    """

    vocabulary: Sequence[str]
    scores: Sequence[float | None]
    byte_level: bool
    layout: Layout
    unknown: str | None
    normalizers: Sequence[Step]
    normalized: Sequence[str]
    takes_spaces: Sequence[int]
    adds_space: bool
    only_spaces: bool

    @property
    def lowercase(self) -> bool:
        return any(step["type"] == "Lowercase" for step in self.normalizers)

    def readable(self, piece: str) -> str:
        """Return the text that a piece stands for."""
        if self.byte_level and all(ord(character) in _BYTE_OF for character in piece):
            return piece.translate(_BYTE_OF).encode("latin-1").decode(errors="replace").strip(" ")
        return piece.strip(SPACE)


def is_pipeline(content: Json) -> bool:
    """Whether a file is BPE or Unigram. Told by content, as older files do not name the type."""
    model = content.get("model") or {}
    return "merges" in model or isinstance(model.get("vocab"), list)


@lru_cache(maxsize=2)
def parse(text: str) -> Pipeline:
    content = json.loads(text)
    model = content["model"]
    added = content.get("added_tokens") or []
    for key in _UNSUPPORTED:
        if model.get(key):
            raise InputError(f"Its model has {key} {model[key]!r}, which is not supported.")
    layout = layout_of(content["post_processor"])
    normalizers = steps_of(content["normalizer"])
    splits = steps_of(content["pre_tokenizer"])
    unknown = None
    only_spaces = False
    byte_level = "merges" in model
    if byte_level:
        _check_byte_level(normalizers, splits)
        vocabulary, scores = _bpe_pieces(model)
    else:
        _check_unigram(normalizers, splits)
        vocabulary, scores = map(list, zip(*model["vocab"], strict=True))
        unknown = vocabulary[model["unk_id"]]
        kinds = _kinds([*normalizers, *splits])
        # transformers splits XLM-R's words at any white space, though its file may only strip it.
        as_xlm_r = layout.two_separators and "Strip" in kinds
        only_spaces = not ("WhitespaceSplit" in kinds or as_xlm_r)
    _append_added_tokens(added, vocabulary, scores)
    if any("\n" in piece for piece in vocabulary):
        raise InputError("A token has a line break.")
    # Stored tokenizers with RoBERTa's layout find every added token as typed, and must go on so.
    later = () if layout.two_separators else added
    return Pipeline(
        vocabulary,
        scores,
        byte_level,
        layout,
        unknown,
        normalizers=[step for step in normalizers if _has_effect(step, only_spaces)],
        normalized=[token["content"] for token in later if token.get("normalized")],
        takes_spaces=[token["id"] for token in added if token.get("lstrip")],
        adds_space=byte_level and bool(splits[0]["add_prefix_space"]),
        only_spaces=only_spaces,
    )


def _append_added_tokens(
    added: Sequence[Json], vocabulary: list[str], scores: list[float | None]
) -> None:
    """Extend the vocabulary and its scores with the added tokens that it lacks."""
    for token in sorted(added, key=lambda token: token["id"]):
        if token["id"] == len(vocabulary):
            vocabulary.append(token["content"])
            scores.append(None)
        misplaced = vocabulary[token["id"] : token["id"] + 1] != [token["content"]]
        if misplaced or token.get("single_word") or token.get("rstrip"):
            raise InputError(
                f"The added token {token['content']!r} is misplaced, single_word or rstrip."
            )


def lowercased(text: str) -> str:
    """Add lower-casing as the first step of a `tokenizer.json`, which is given as text."""
    content = json.loads(text)
    steps = [{"type": "Lowercase"}, *steps_of(content["normalizer"])]
    normalizer = {"type": "Sequence", "normalizers": steps}
    return json.dumps(content | {"normalizer": normalizer}, ensure_ascii=False)


def layout_of(processor: Step | None) -> Layout:
    rows = " then ".join(_spelled(s) for s in steps_of(processor) if s["type"] != "ByteLevel")
    found = _ROWS.fullmatch(rows)
    if not found:
        raise InputError(
            f"Its post_processor lays out rows as {rows or 'bare text'}, "
            "and not as BERT's, RoBERTa's or ModernBERT's does."
        )
    return Layout(found[1], found[2], bool(found[3]), bool(found[4]))


def _spelled(processor: Step) -> str:
    """Spell a post-processor's layouts of a text and a pair as one string. `'` marks segment 1."""

    def spelled(item: Json) -> str:
        [part] = item.values()
        return part["id"] + "'" * part["type_id"]

    kind = processor["type"]
    if kind == "TemplateProcessing":
        return " | ".join(" ".join(map(spelled, processor[row])) for row in ("single", "pair"))
    if kind not in ("BertProcessing", "RobertaProcessing"):
        return kind
    cls = processor["cls"][0]
    sep = processor["sep"][0]
    single = f"{cls} A {sep}"
    if kind == "BertProcessing":
        return f"{single} | {single} B' {sep}'"
    return f"{single} | {single} {sep} B {sep}"


def of_merges(ids: Mapping[str, int], merges: Sequence[str]) -> dict[str, object]:
    """Build the `tokenizer.json` that equals RoBERTa's `vocab.json` and `merges.txt`."""
    offsets = {"add_prefix_space": False, "trim_offsets": True}
    roles = {"cls": ["<s>", ids["<s>"]], "sep": ["</s>", ids["</s>"]]}
    plain = {"single_word": False, "rstrip": False, "normalized": False, "special": True}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": ids[token], "content": token, "lstrip": token == "<mask>"} | plain
            for token in SPECIAL_TOKENS
        ],
        "normalizer": None,
        "pre_tokenizer": {"type": "ByteLevel"} | offsets,
        "post_processor": {"type": "RobertaProcessing"} | roles | offsets,
        "decoder": {"type": "ByteLevel"} | offsets,
        "model": {"type": "BPE", "vocab": ids, "merges": merges},
    }


def _bpe_pieces(model: Json) -> tuple[list[str], list[float | None]]:
    """Return a BPE's vocabulary and scores. A piece that an earlier merge makes scores higher."""
    vocabulary = sorted(model["vocab"], key=model["vocab"].get)
    scores = dict.fromkeys(map(chr, ALPHABET), 0)
    lacking = scores.keys() - vocabulary - {chr(ALPHABET[byte]) for byte in _NEVER_IN_UTF8}
    if sorted(model["vocab"].values()) != [*range(len(vocabulary))] or lacking:
        raise InputError("Its vocabulary has a gap in its ids, or lacks a byte.")
    for rank, merge in enumerate(model["merges"], 1):
        halves = merge.split(" ") if isinstance(merge, str) else merge
        scores.setdefault("".join(halves), -rank)
    return vocabulary, [scores.get(piece) for piece in vocabulary]


def steps_of(stage: Step | None) -> list[Step]:
    """List a stage's steps in order, whether it is a sequence, one step or none."""
    if not stage:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    parts = stage.get("normalizers") or stage.get("pretokenizers") or stage.get("processors") or ()
    return [step for part in parts for step in steps_of(part)]


def _kinds(steps: Sequence[Step]) -> list[str]:
    return [step["type"] for step in steps]


def _check_byte_level(normalizers: Sequence[Step], splits: Sequence[Step]) -> None:
    as_gpt2 = _kinds(splits) == ["ByteLevel"] and splits[0].get("use_regex", True)
    if not as_gpt2 or {*_kinds(normalizers)} - {"Lowercase", "NFC"}:
        raise InputError(
            "Its BPE is not on bytes with GPT-2's words, after at most NFC and Lowercase, and no "
            f"other is supported. Its steps are {', '.join(_kinds([*normalizers, *splits]))}."
        )


def _check_unigram(normalizers: Sequence[Step], splits: Sequence[Step]) -> None:
    for step, after in zip(normalizers, [*_kinds(normalizers), None][1:], strict=True):
        if not _is_supported(step, after):
            raise InputError(f"Its normalizer has the step {step}, which is not supported there.")
    kinds = _kinds([*normalizers, *splits])
    parts = "WhitespaceSplit" in kinds or any(map(_joins_spaces, normalizers))
    if _kinds(splits) not in (["Metaspace"], ["WhitespaceSplit", "Metaspace"]) or not parts:
        raise InputError(f"Its steps, {', '.join(kinds)}, do not part words as XLM-R's do.")
    for key, value in (METASPACE | {"add_prefix_space": True}).items():
        if splits[-1].get(key, value) != value:
            raise InputError(f"Its Metaspace has {key} {splits[-1][key]!r}, not {value!r}.")


def _is_supported(step: Step, next_kind: str | None) -> bool:
    match step["type"]:
        case "Replace" if step["pattern"].get("String"):
            return len(step["content"]) == 1
        case "Replace":
            return _joins_spaces(step) and step["content"] in (" ", SPACE)
        case "NFKD":
            return next_kind == "StripAccents"
        case kind:
            return kind in ("Lowercase", "NFC", "Precompiled", "Strip", "StripAccents")


def _joins_spaces(step: Step) -> bool:
    return step.get("pattern") in (RUNS_OF_SPACES, RUNS_OF_WHITE)


def _has_effect(step: Step, only_spaces: bool) -> bool:
    """Whether a normalizer can change the tokens.

    An empty character map cannot. Nor can tidying white space, if words are split at all of it.
    """
    if step["type"] == "Precompiled":
        return bool(step["precompiled_charsmap"])
    return only_spaces or not (step["type"] == "Strip" or _joins_spaces(step))
