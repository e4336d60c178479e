"""TFRecord files and `tf.data` datasets as plain Python values, for `data/` to make tables of."""
