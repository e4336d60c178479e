"""Classifying with few labelled rows, or none, by the cosines of an embedder's vectors."""

from keras_bert_layers.workflows.contract import Workflow, add_workflow

add_workflow(Workflow())
