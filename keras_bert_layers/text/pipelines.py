"""The two kinds of `tokenizer.json` that BERT's relatives have: byte-level BPE and Unigram.

A Tokenizer keeps such a file's text whole. Whatever in it we would not run is refused here.
"""

import base64
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from keras_bert_layers.errors import InputError

SPECIAL_TOKENS = ("<pad>", "<unk>", "<s>", "</s>", "<mask>")
SPACE = "▁"
# Bytes as characters that print. Those that do not are moved, in order, to U+0100 and on.
_PRINTING = [*range(33, 127), *range(161, 173), *range(174, 256)]
_MOVED = [byte for byte in range(256) if byte not in _PRINTING]
ALPHABET = [byte if byte in _PRINTING else 256 + _MOVED.index(byte) for byte in range(256)]
_BYTE_OF = {code: byte for byte, code in enumerate(ALPHABET)}
_UNSUPPORTED = (
    *("byte_fallback", "continuing_subword_prefix", "end_of_word_suffix"),
    *("dropout", "ignore_merges"),
)
_LOWERCASE = {"type": "Lowercase"}
_METASPACE = {"replacement": SPACE, "add_prefix_space": True, "prepend_scheme": "always"}
_XLM_R_STEPS: dict[str, dict[str, Any]] = {
    "Precompiled": {},
    "Strip": {"strip_left": False, "strip_right": True},
    "Replace": {"pattern": {"Regex": " {2,}"}},
    "WhitespaceSplit": {},
    "Metaspace": _METASPACE | {"split": True},
}


class Pipeline(NamedTuple):
    """What a file asks for.

    Attributes:
        scores: each piece's, by id; None for one that no text is cut into.
        takes_spaces: the ids of whole tokens that swallow the white space before them.
        adds_space: for bytes, whether a text is given a space in front.
        character_map: for Unigram, SentencePiece's compiled normalisation.
        only_spaces: for Unigram, whether only U+0020 separates words, and a final one is a token.
        lowercase: whether a text is first put in lower case.
    """

    vocabulary: Sequence[str]
    scores: Sequence[float | None]
    byte_level: bool
    takes_spaces: Sequence[int]
    adds_space: bool = False
    character_map: bytes = b""
    only_spaces: bool = False
    lowercase: bool = False

    def readable(self, piece: str) -> str:
        """A piece as the text that it stands for."""
        if self.byte_level and all(ord(character) in _BYTE_OF for character in piece):
            return piece.translate(_BYTE_OF).encode("latin-1").decode(errors="replace").strip(" ")
        return piece.strip(SPACE)


def is_pipeline(content: Mapping[str, Any]) -> bool:
    """Whether a file is BPE or Unigram. Told by content, as older files do not name the type."""
    model = content.get("model") or {}
    return "merges" in model or isinstance(model.get("vocab"), list)


@lru_cache(maxsize=2)
def parse(text: str) -> Pipeline:
    content = json.loads(text)
    model, added = content["model"], content.get("added_tokens") or []
    for key in _UNSUPPORTED:
        if model.get(key):
            raise InputError(f"Its model has {key} {model[key]!r}, which is not supported.")
    if layout_of(content["post_processor"]) != "<s> A </s> | <s> A </s> </s> B </s>":
        raise InputError("Its post_processor does not lay out a row as RoBERTa's does.")
    steps = [*_steps(content, "normalizer"), *_steps(content, "pre_tokenizer")]
    if lowercase := steps[:1] == [_LOWERCASE]:
        del steps[0]
    if byte_level := "merges" in model:
        vocabulary, scores, options = *_bpe_pieces(model), _byte_level_options(steps)
    else:
        vocabulary, scores = map(list, zip(*model["vocab"], strict=True))
        options = _unigram_options(steps)
        if vocabulary[model["unk_id"]] != "<unk>":
            raise InputError("Its unknown token is not <unk>.")
    for token in sorted(added, key=lambda token: token["id"]):
        if token["id"] == len(vocabulary):
            vocabulary.append(token["content"])
            scores.append(None)
        misplaced = vocabulary[token["id"] : token["id"] + 1] != [token["content"]]
        if misplaced or token.get("single_word") or token.get("rstrip"):
            raise InputError(
                f"The added token {token['content']!r} is misplaced, single_word or rstrip."
            )
    if any("\n" in piece for piece in vocabulary):
        raise InputError("A token has a line break.")
    takes_spaces = [token["id"] for token in added if token.get("lstrip")]
    return Pipeline(vocabulary, scores, byte_level, takes_spaces, lowercase=lowercase, **options)


def lowercased(text: str) -> str:
    """A file's text, with lower-casing as its first step."""
    content = json.loads(text)
    steps = {"type": "Sequence", "normalizers": [_LOWERCASE, *_steps(content, "normalizer")]}
    return json.dumps(content | {"normalizer": steps}, ensure_ascii=False)


def layout_of(processor: Mapping[str, Any] | None) -> str:
    """A post-processor's layouts of a text and of a pair, as one string. `'` marks segment 1."""

    def spelled(item: Mapping[str, Any]) -> str:
        [part] = item.values()
        return part["id"] + "'" * part["type_id"]

    processor = processor or {"type": None}
    if processor["type"] == "TemplateProcessing":
        return " | ".join(" ".join(map(spelled, processor[row])) for row in ("single", "pair"))
    pair = {"BertProcessing": "B' {1}'", "RobertaProcessing": "{1} B {1}"}.get(processor["type"])
    names = (processor[role][0] for role in ("cls", "sep"))
    return ("{0} A {1} | {0} A {1} " + pair).format(*names) if pair else ""


def of_merges(ids: Mapping[str, int], merges: Sequence[str]) -> dict[str, Any]:
    """The `tokenizer.json` that RoBERTa's older pair of files stands for."""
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


def _bpe_pieces(model: Mapping[str, Any]) -> tuple[list[str], list[Any]]:
    """The vocabulary and its scores. A piece that an earlier merge makes scores higher."""
    vocabulary = sorted(model["vocab"], key=model["vocab"].get)
    scores = dict.fromkeys(map(chr, ALPHABET), 0)
    if sorted(model["vocab"].values()) != [*range(len(vocabulary))] or scores.keys() - vocabulary:
        raise InputError("Its vocabulary has a gap in its ids, or lacks a byte.")
    for rank, merge in enumerate(model["merges"], 1):
        scores.setdefault("".join(merge.split(" ") if isinstance(merge, str) else merge), -rank)
    return vocabulary, [scores.get(piece) for piece in vocabulary]


def _steps(content: Mapping[str, Any], stage: str) -> list[dict[str, Any]]:
    step = content[stage]
    return [] if not step else step.get("normalizers", step.get("pretokenizers", [step]))


def _byte_level_options(steps: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    if [step["type"] for step in steps] != ["ByteLevel"] or not steps[0].get("use_regex", True):
        raise InputError("Its BPE is not on bytes with GPT-2's words, and no other is supported.")
    return {"adds_space": bool(steps[0]["add_prefix_space"])}


def _unigram_options(steps: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    kinds = [step["type"] for step in steps]
    for step in steps:
        wanted = _XLM_R_STEPS.get(step["type"], {"type": None})
        unusual = any(step.get(key, value) != value for key, value in wanted.items())
        if unusual or step.get("content", " ") not in (" ", SPACE):
            raise InputError(
                f"Its step {step['type']} is not as XLM-R has it, so is not supported."
            )
    if kinds[-1:] != ["Metaspace"] or not {"WhitespaceSplit", "Replace"} & {*kinds}:
        raise InputError(f"Its steps, {', '.join(kinds)}, do not part words as XLM-R's do.")
    compiled = next((s["precompiled_charsmap"] for s in steps if s["type"] == "Precompiled"), "")
    only_spaces = not {"WhitespaceSplit", "Strip"} & {*kinds}
    return {"character_map": base64.b64decode(compiled or ""), "only_spaces": only_spaces}
