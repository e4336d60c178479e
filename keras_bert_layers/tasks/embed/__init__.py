"""Sentence embeddings, for search and for matching."""
