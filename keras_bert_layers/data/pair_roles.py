"""The columns of a search's rows: queries, documents and their titles, negatives and scores."""

from keras_bert_layers.data import names
from keras_bert_layers.data.columns import Columns
from keras_bert_layers.errors import InputError, argument


def choose_matches(roles: Columns) -> None:
    """An embedder's pairs have further usual names."""
    for role, tiers in names.MATCHING.items():
        roles.by_name(role, tiers)
    negatives = _negatives(roles)
    if negatives and "negative" not in roles.columns:
        roles.take("negative", negatives)


def choose_mined(roles: Columns) -> None:
    """For a reranker, the positives and negatives of a query stand for the labels 1 and 0."""
    has_label = "label" not in roles.named and roles.called(names.LABELS)
    if has_label or "label" in roles.columns or roles.table.roles:
        return
    queries = roles.all_of("text") or roles.called(names.QUERIES)
    positives = roles.all_of("text_pair") or roles.called(names.POSITIVES)
    negatives = _negatives(roles)
    if queries and positives and negatives and roles.contents[positives[-1]].holds_words:
        roles.by_name("text", [names.QUERIES])
        roles.by_name("text_pair", [names.POSITIVES])
        roles.take("negative", negatives)


def choose_lists(roles: Columns) -> None:
    """Lists as long as a row's list of documents go with it, and are judged by their items."""
    inferred = "text_pair" not in roles.columns and "text" not in roles.named
    if inferred and roles.key_of("text") in names.QUERIES:
        found = [c for c in roles.free() if roles.contents[c].holds_words and _marks_of(roles, c)]
        if len(found) == 1:
            roles.take("text_pair", found)
    if "text_pair" in roles.columns:
        for column in _parallel_to(roles, roles.columns["text_pair"]):
            roles.contents[column] = roles.contents[column].of_items()


def choose_verdict(roles: Columns) -> None:
    """For pairs with no label of a usual name: the column that says which of them match."""
    left = [c for c in roles.informative() if roles.keys[c] not in names.ABOUT_QUESTIONS]
    if "negative" in roles.columns:  # which settles each row, but not each item of a list
        check_negatives(roles)
        left = [c for c in _parallel_to(roles, roles.columns["text_pair"]) if c in left]
    found = [column for column in left if roles.contents[column].may_be_verdicts]
    if len(found) > 1 or (found and not roles.contents[found[0]].holds_marks):
        raise InputError(
            f"{roles.table.origin.name}: {roles.table.describe(*found)} could say how well "
            f"each pair matches. Name the scores with {argument('label')}; or if every row is "
            f"a match, give {argument('label', 'none')}."
        )
    if found:
        roles.take("label", found)


def choose_title(roles: Columns) -> None:
    """A document's title goes before its text. Beside negatives, it would give the answer away."""
    if "text_pair" not in roles.columns and roles.schema.documents:
        role = "text"
    elif roles.key_of("text") in names.QUERIES and "negative" not in roles.columns:
        role = "text_pair"
    else:
        return
    titles = roles.called({"title"})
    if titles and role not in roles.named and roles.key_of(role) in names.DOCUMENTS:
        body = roles.columns[role]
        if not roles.contents[body].lengths:
            roles.take(role, [titles[0], body])


def check_negatives(roles: Columns) -> None:
    found = roles.columns
    if "negative" in found and ("label" in found or "text_pair" not in found):
        raise InputError(
            f"{roles.table.origin.name}: {argument('negative')} goes with {argument('text_pair')} "
            "and no scores. A model learns from negatives or from scores, so remove one column, or "
            f"give {argument('label', 'none')}."
        )


def _negatives(roles: Columns) -> list[int]:
    """In the order of their numbers, however the file orders its columns."""
    found = [column for column in roles.free() if names.is_negative(roles.keys[column])]
    return sorted(found, key=lambda column: (len(roles.keys[column]), roles.keys[column]))


def _parallel_to(roles: Columns, documents: int) -> list[int]:
    lengths = roles.contents[documents].lengths
    others = [c for c in (*roles.free(), *roles.all_of("label")) if c != documents]
    return [column for column in others if lengths and roles.contents[column].lengths == lengths]


def _marks_of(roles: Columns, documents: int) -> list[int]:
    """The lists of numbers, or of true and false, that go with a column's lists."""
    return [c for c in _parallel_to(roles, documents) if not roles.contents[c].holds_words]
