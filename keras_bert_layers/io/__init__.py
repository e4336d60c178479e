"""Places, whole-or-nothing writes, locks, and finding a checkpoint's files. No Keras."""
