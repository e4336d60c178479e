"""The optimizer's choices and defaults. `kbl --help` shows them, so this needs no Keras."""

ALGORITHMS = ("adamw", "lamb", "muon")
BETA_2 = 0.999
