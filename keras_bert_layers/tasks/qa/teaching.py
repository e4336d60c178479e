from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.data.columns import has_labels
from keras_bert_layers.data.names import Row
from keras_bert_layers.fitting.imitation import soft_classes
from keras_bert_layers.fitting.objectives import Batch
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.layers.pooling import PADDING_LOGIT
from keras_bert_layers.tasks.qa.examples import UNLABELLED, read
from keras_bert_layers.tasks.qa.model import OUTPUTS, QuestionAnswerer
from keras_bert_layers.tasks.spec import Options, Teaching, Tensors


def _loss(model: QuestionAnswerer, ours: Tensors, theirs: Tensors, batch: Batch) -> Tensor:
    real = batch.inputs["padding_mask"] > 0
    each = [soft_classes(ours[key], tf.where(real, theirs[key], PADDING_LOGIT)) for key in OUTPUTS]
    return tf.add_n(each) / len(OUTPUTS)


def _rows(path: PathLike, model: QuestionAnswerer, options: Options) -> list[Row] | None:
    if not has_labels(path, options, 2, [{"answers", "answer"}]):
        return None
    rows: list[Row] = []
    for row in read(path, model, options):
        rows.append({"question": row.question, "context": row.context})
        located = [answer for answer in row.answers if answer.start is not None]
        if located or not row.answers:
            texts, starts = [a.text for a in located], [a.start for a in located]
            rows[-1]["answers"] = {"text": texts, "answer_start": starts}
    return rows


TEACHING = Teaching(_loss, _rows, ("answers", lambda model: UNLABELLED))
