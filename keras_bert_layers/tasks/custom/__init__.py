"""Any other model with the standard input names. Its answers are its own outputs."""
