"""The config, the encoder, and the Keras models that put a task's head on it."""
