"""The tokenizer files of a Hugging Face folder."""

from pathlib import Path

from keras_bert_layers.storage import read_json, write_json
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.text.vocabulary import read_vocabulary, write_vocabulary


def read_tokenizer(folder: Path) -> Tokenizer | None:
    if not (folder / "vocab.txt").exists():
        return None
    path = folder / "tokenizer_config.json"
    settings = read_json(path) if path.exists() else {}
    return Tokenizer(
        read_vocabulary(folder / "vocab.txt"),
        lowercase=settings.get("do_lower_case"),
        strip_accents=settings.get("strip_accents"),
        split_chinese=settings.get("tokenize_chinese_chars", True),
        max_length=int(min(settings.get("model_max_length", 512), 1 << 20)),
    )


def write_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    write_vocabulary(folder / "vocab.txt", tokenizer.vocabulary)
    settings = {
        "tokenizer_class": "BertTokenizer",
        "do_lower_case": tokenizer.lowercase,
        "strip_accents": tokenizer.strip_accents,
        "tokenize_chinese_chars": tokenizer.split_chinese,
        "model_max_length": tokenizer.max_length,
    }
    write_json(folder / "tokenizer_config.json", settings)
