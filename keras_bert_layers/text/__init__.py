"""From text to token ids. Only `tokenizer`, `vocabulary` and `sentences` load without TensorFlow."""
