"""From text to token ids. A `Tokenizer` needs TensorFlow only once it is called."""
