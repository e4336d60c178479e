"""What differs between a CPU, a GPU and a TPU: kernels, precision, and whether to compile."""

from keras_bert_layers.devices.exactness import follow_nvidias_override

follow_nvidias_override()
