"""Pretrain a new model on your own text, by the recipe that `kbl pretrain` uses from scratch."""

from pathlib import Path

import keras_bert_layers as kbl

STEPS = 400

corpus = Path(__file__).parent / "data" / "english.txt"
tokenizer = kbl.Tokenizer.load("google/bert_uncased_L-2_H-128_A-2")  # or what `kbl vocab` wrote
config = kbl.BertConfig.named("tiny", vocab_size=len(tokenizer.vocabulary))

with kbl.strategy().scope():
    model = kbl.Pretrainer(kbl.Encoder(config, tokenizer))
    rows = {"batch_size": 8, "max_length": 32, "mask_rate": 0.3}
    train = kbl.dataset(model, corpus=corpus, store="runs/corpus", steps=STEPS, **rows)
    model.encoder.start_at_neighbours()
    model.start_from_frequencies(train)
    rate = 0.32 / config.hidden_size
    muon = kbl.optimizer(rate, algorithm="muon", hold=0.5, beta_2=0.95, weight_decay=0.1)
    model.compile(muon, dropout=0.0)
model.fit(train, verbose=2)

# A corpus as small as this one is learned by heart.
print(kbl.predict(model, text=["Water that is too hot makes green [MASK] bitter."]))
kbl.save(model, "runs/pretrained", overwrite=True)
