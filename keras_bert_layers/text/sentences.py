"""Splitting English and Chinese paragraphs into sentences, which pretraining pairs are cut at."""

import re

CHINESE = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f"
HAS_CHINESE = re.compile(f"[{CHINESE}]").search

# It starts with one set of characters, to which the search can skip: five times as fast.
_END = re.compile(
    r"[。！？.!?](?:"
    r"(?<=[。！？])[。！？]*(?: ?[”’」』）》])*"
    rf"|(?<=[!?])[!?]*(?= ?[{CHINESE}])"
    r"""|(?<=[.!?])[.!?]*["'”’)\]]*(?=\s+(?:["'“‘(\[] ?)?[A-ZÀ-Þ]))"""
)
# A full stop after an initial or one of these words ends no sentence.
_ABBREVIATION = re.compile(
    r"(?:^|[\s.(])(?:[A-Z]|Mrs?|Ms|Dr|Prof|St|Jr|Sr|Gen|Col|Lt|Capt|Rev|Mt|No|vs|cf|e\.g|i\.e)\.$"
)


def split_sentences(paragraph: str) -> list[str]:
    """Split a paragraph into sentences. Joined, they give the paragraph back."""
    sentences = []
    start = 0
    for match in _END.finditer(paragraph):
        end = match.end()
        if not _ABBREVIATION.search(paragraph, max(end - 7, 0), end):
            sentences.append(paragraph[start:end])
            start = end
    if start < len(paragraph):
        sentences.append(paragraph[start:])
    return sentences
