from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.data.names import Row
from keras_bert_layers.fitting.imitation import soft_choices, soft_classes
from keras_bert_layers.fitting.objectives import Batch
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.tasks.spec import Options, Teaching, Tensors
from keras_bert_layers.tasks.tag import reading
from keras_bert_layers.tasks.tag.losses import real_spans
from keras_bert_layers.tasks.tag.model import Tagger

USUAL_WORDS = 25.0  # every word counts alike, and a usual sentence about as much as a row's label


def _loss(model: Tagger, ours: Tensors, theirs: Tensors, batch: Batch) -> Tensor:
    if model.max_entity_length:
        real = real_spans(batch.targets, model.max_entity_length)
        each = tf.where(real, soft_choices(ours["logits"], theirs["logits"]), 0.0)
        return tf.reduce_sum(each, (1, 2, 3))
    each = tf.where(batch.targets >= 0, soft_classes(ours["logits"], theirs["logits"]), 0.0)
    return tf.reduce_sum(each, 1) / USUAL_WORDS


def _rows(path: PathLike, model: Tagger, options: Options) -> list[Row] | None:
    named = options.get("label") or options.get("labels")
    if not (named or reading.read_texts(path, options.get("encoding"))):
        return None
    texts = reading.read(path, model, options).texts
    return [
        {"text": x.text, "entities": [[a, b, kind] for kind, a, b in x.entities]} for x in texts
    ]


def _start(student: Tagger, teacher: Tagger, outputs: Tensors) -> None:
    """No output shows a CRF's transitions, so they are copied."""
    if "crf" in student.head:
        student.head["crf"].set_weights(teacher.head["crf"].get_weights())


TEACHING = Teaching(_loss, _rows, ("entities", lambda model: []), start=_start, by_sentence=True)
