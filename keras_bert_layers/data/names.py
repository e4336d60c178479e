"""What columns are commonly called, and what their cells commonly hold."""

import re
import unicodedata
from functools import lru_cache

PAIRS = [
    ("text", "textpair"),
    ("texta", "textb"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("1string", "2string"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "passage"),
    ("query", "passage"),
    ("query", "document"),
    ("query", "positive"),
    ("anchor", "positive"),
    ("句子1", "句子2"),
    ("文本1", "文本2"),
]
# Each role has tiers of names: a column of an earlier tier wins over those of later ones.
TEXT = (
    {"text", "sentence", "texta", "文本", "句子"},
    {"review", "reviewtext", "comment", "commenttext", "content", "tweet", "message", "body"}
    | {"utterance", "question", "query", "document", "内容", "评论", "正文"},
)
LABEL = (
    {"label", "labels", "goldlabel", "标签"},
    {"target", "class", "category", "sentiment", "polarity", "emotion", "intent", "topic", "tags"}
    | {"score", "rating", "stars", "similarity", "quality", "isduplicate", "relatednessscore"}
    | {"entailmentjudgment", "cats", "scores", "类别", "分类", "情感", "评分"},
)
LABELS = set[str]().union(*LABEL)
QUESTION = ({"question", "问题"}, {"query"})
CONTEXT = ({"context", "上下文"}, {"passage", "paragraph", "document", "text", "段落", "文章"})
USUAL = {"text": TEXT, "question": QUESTION, "context": CONTEXT}
ANSWERS = ({"answers"}, {"answer"})

# For pairs of a query and a document.
QUERIES = {"query", "anchor", "question"}
POSITIVES = {"positive", "pos"}
NEGATIVES = {"negative", "neg", "hardnegative", "hardneg", "负例"}
DOCUMENTS = {"text", "contents", "content", "passage", "body", "document", *POSITIVES}
# For a document that is a record, in order of preference.
TEXT_NAMES = ("text", "contents", "content", "passage", "body", "document", "query", "question")
GRADES = ("score", "relevance", "rel", "grade", "label")

# For texts that are split into words, in order of preference.
WORDS = ("tokens", "words", "token", "word", "chars", "text", "sentence", "texta")
TAGS = ("nertags", "tags", "labels", "ner", "tag", "label", "postags", "upos", "pos", "wordlabels")
SPANS = ("entities", "ents", "spans", "annotations", "label", "labels", "entitylist")
SENTENCES = ("sentenceid", "sentid", "sentenceidx", "sentenceno", "sentencenumber", "sentence")
ENTITY_TAG = re.compile(r"O|[BIMESLU]([-_].+)?|.+[-_][BIMESLU]")

YES = {"1", "1.0", "1,0", "true", "yes"}
NO = {"0", "0.0", "0,0", "false", "no"}
MARKS = dict.fromkeys(YES, "1") | dict.fromkeys(NO, "0")
IDENTIFIERS = {"id", "idx", "index", "uid", "guid", "unnamed0", "indexlevel0", "编号", "序号"}
REJECTED = ("reject", "ignore")  # as Prodigy's `answer`
VERDICTS = {"accept", *REJECTED}
TOTALS = {"total", "totals", "subtotal", "grandtotal", "sum", "合计", "总计"}
INPUTS = set[str]().union(*PAIRS, *TEXT, *QUESTION, *CONTEXT, WORDS[:2])
KNOWN = IDENTIFIERS.union(*PAIRS, *TEXT, *LABEL, *QUESTION, *CONTEXT)

NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,3})?", re.ASCII)


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """Return a column's name without case, spaces or punctuation: "#1 String" gives "1string"."""
    folded = unicodedata.normalize("NFKC", name[:200]).casefold()
    key = re.sub(r"[\W_]+", "", folded)
    return "title" if key == "标题" else key


def is_negative(key: str) -> bool:
    """Whether a column's name is that of negatives, perhaps with a number."""
    return key.rstrip("0123456789") in NEGATIVES


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with a decimal point or comma."""
    return bool(NUMBER.fullmatch(cell.strip()))
