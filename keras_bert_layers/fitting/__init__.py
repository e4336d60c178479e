"""What `model.fit` needs to train a BERT well. `losses` alone loads without TensorFlow."""
