"""Tagging: named entities, parts of speech and other labels on words."""
