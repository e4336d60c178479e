"""Paths and URLs, atomic writes, locks, and finding a checkpoint's files. Needs no Keras."""
