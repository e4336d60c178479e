"""Readers for tables, CoNLL, SQuAD and corpora, as people really save them."""
