"""From a model to answers: in this process, or exported for TF Serving."""
