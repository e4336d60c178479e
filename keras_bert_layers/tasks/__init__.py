"""The list of tasks, a line for each. Importing a task's package adds it to `entry.TASKS`.

A checkpoint that has several heads, and names none, loads with the first of them in this list.
"""
# ruff: noqa: F401, I001

from keras_bert_layers.tasks import qa
from keras_bert_layers.tasks import classify
from keras_bert_layers.tasks import tag
from keras_bert_layers.tasks import pretrain
from keras_bert_layers.tasks import embed
