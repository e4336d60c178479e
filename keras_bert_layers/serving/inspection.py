"""What can be told about an export without running it. Each function yields problems."""

from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, TensorInfo

from keras_bert_layers.inference import onednn
from keras_bert_layers.inference.manifest import Manifest
from keras_bert_layers.serving.loader import signatures_of
from keras_bert_layers.serving.session import STRING, TYPES

# The ops that an export may use: those that every stock TF Serving since 2.12 has. It lists what is
# allowed, because the TensorFlow that writes an export has ops that servers lack, and a missing op
# inside a function passes loading and fails on the first request.
_STRUCTURE = """
    Assert AssignVariableOp BatchFunction Case Const DisableCopyOnRead EnsureShape Identity
    MergeV2Checkpoints NoOp PartitionedCall Placeholder PlaceholderWithDefault ReadVariableOp
    ResourceGather ResourceGatherNd RestoreV2 SaveV2 ShardedFilename StatefulPartitionedCall
    StatelessCase StatelessIf StatelessWhile StopGradient VarHandleOp VarIsInitializedOp
    VariableShape While EmptyTensorList TensorListConcatV2 TensorListFromTensor TensorListGather
    TensorListGetItem TensorListLength TensorListPopBack TensorListPushBack TensorListReserve
    TensorListResize TensorListSetItem TensorListStack OptionalFromValue OptionalGetValue
    OptionalNone IdentityN If Timestamp
"""
_ARRAYS = """
    BatchToSpaceND Bitcast BroadcastArgs BroadcastTo Bucketize Cast ConcatV2 DynamicPartition
    DynamicStitch ExpandDims Fill GatherNd GatherV2 InvertPermutation LowerBound MatrixBandPart
    MatrixDiagPartV3 MatrixDiagV3 MatrixSetDiagV3 MirrorPad OneHot OnesLike Pack Pad PadV2
    RaggedGather RaggedRange RaggedTensorToSparse RaggedTensorToTensor Range Rank Reshape
    ReverseSequence ReverseV2 Roll ScatterNd Select SelectV2 Shape ShapeN Size Slice SpaceToBatchND
    SparseToDense Split SplitV Squeeze StridedSlice TensorScatterAdd TensorScatterMax
    TensorScatterMin TensorScatterUpdate Tile TopKV2 Transpose Unique Unpack UpperBound Where
    ZerosLike
"""
_MATHS = """
    Abs Acos Add AddN AddV2 All Any ArgMax ArgMin Asin Atan Atan2 Bincount BitwiseAnd BitwiseOr
    BitwiseXor Ceil ClipByValue Cos Cosh Cumprod Cumsum DenseBincount Div DivNoNan Equal Erf Erfc
    Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual IsFinite IsInf IsNan LeftShift Less
    LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Max Maximum Mean Min Minimum Mul MulNoNan
    Neg NotEqual Pow Prod RealDiv Reciprocal RightShift Rint Round Rsqrt SegmentMax SegmentMean
    SegmentMin SegmentSum Sign Sin Sinh Sqrt Square SquaredDifference Sub Sum Tan
    UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum Xdivy Xlogy
"""
_NETWORKS = """
    AvgPool AvgPool3D BatchMatMul BatchMatMulV2 BatchMatMulV3 BiasAdd Conv2D Conv2DBackpropInput
    Conv3D CudnnRNN CudnnRNNV3 DepthwiseConv2dNative Einsum Elu FusedBatchNormV3 LeakyRelu
    LogSoftmax MatMul MaxPool MaxPool3D Relu Relu6 Selu Sigmoid Softmax Softplus Softsign Tanh
"""
_STRINGS = """
    AsString HashTableV2 LookupTableFindV2 LookupTableImportV2 ReduceJoin StaticRegexFullMatch
    StaticRegexReplace StringJoin StringLength StringToHashBucketFast Substr UnicodeDecode
    DecodeProtoV2 ParseExampleV2 ParseSequenceExampleV2 UnicodeDecodeWithOffsets UnicodeEncode
"""
# Servers link more of tensorflow-text, but not the same in every release.
_TEXT = """
    FastBertNormalize FastWordpieceTokenizeWithOffsets RegexSplitWithOffsets
    SentencepieceOp SentencepieceTokenizeWithOffsetsOp WordpieceTokenizeWithOffsets
"""

STOCK_OPS = frozenset((_STRUCTURE + _ARRAYS + _MATHS + _NETWORKS + _STRINGS + _TEXT).split())

# Beside the weights, an export holds its graph and the tokenizer's tables.
SPARE_SHARE = 0.05
SPARE_BYTES = 5_000_000


def nodes_of(graph: MetaGraphDef) -> list[NodeDef]:
    """List a graph's nodes, and those of its functions."""
    nodes = list(graph.graph_def.node)
    for function in graph.graph_def.library.function:
        nodes += function.node_def
    return nodes


def ops_of(graph: MetaGraphDef) -> set[str]:
    calls = {function.signature.name for function in graph.graph_def.library.function}
    return {node.op for node in nodes_of(graph)} - calls


def needs_xla(graph: MetaGraphDef) -> bool:
    """Whether some part must be compiled. Only a private attribute says so."""
    parts = [*nodes_of(graph), *graph.graph_def.library.function]
    return any("_XlaMustCompile" in part.attr and part.attr["_XlaMustCompile"].b for part in parts)


def size_of(export: Path) -> int:
    return sum(file.stat().st_size for file in export.rglob("*") if file.is_file())


def graph_problems(graph: MetaGraphDef, manifest: Manifest) -> Iterator[str]:
    unknown = ops_of(graph) - STOCK_OPS
    if manifest["target"] == "x86":
        unknown -= onednn.OPS
    if unknown:
        yield f"These ops are not known to work on stock servers: {', '.join(sorted(unknown))}."
    if needs_xla(graph) and not manifest["xla"]:
        yield (
            "Part of the graph must be compiled by XLA, which servers forbid by default. "
            "Remove jit_compile=True from the model, or export with xla=True."
        )
    devices = {node.device for node in nodes_of(graph)}
    pinned = sorted(device for device in devices if not _on_every_server(device))
    if pinned:
        yield f"The graph is tied to devices that a server may lack: {', '.join(pinned)}."


def signature_problems(graph: MetaGraphDef, manifest: Manifest) -> Iterator[str]:
    signatures = signatures_of(graph)
    for name, inputs in manifest["signatures"].items():
        if name not in signatures or set(signatures[name].inputs) != set(inputs):
            yield f"The graph has no signature {name} that takes {', '.join(inputs)}."
    for name, signature in signatures.items():
        for role, tensors in (("input", signature.inputs), ("output", signature.outputs)):
            for key, info in sorted(tensors.items()):
                fault = _tensor_fault(info)
                if fault:
                    yield f"The {role} {key} of {name} {fault}."


def size_problems(export: Path, manifest: Manifest) -> Iterator[str]:
    size = size_of(export)
    weights = manifest["weight_bytes"]
    if size > weights * (1 + SPARE_SHARE) + SPARE_BYTES:
        yield (
            f"The export takes {size / 1e6:.1f} MB for {weights / 1e6:.1f} MB of weights. "
            "It may hold them twice, or hold an optimizer."
        )


def _tensor_fault(info: TensorInfo) -> str | None:
    if not info.name:
        return "is ragged or sparse, which a server cannot send"
    if info.dtype != STRING and info.dtype not in TYPES:
        return f"is {tf.as_dtype(info.dtype).name}, which the REST API cannot carry"
    shape = tf.TensorShape(info.tensor_shape)
    if shape.rank is not None and shape.as_list()[:1] != [None]:
        return f"has the shape {shape}, whose first dimension is not the batch"
    return None


def _on_every_server(device: str) -> bool:
    spec = tf.DeviceSpec.from_string(device)
    local = spec.job in (None, "localhost") and not spec.task
    return local and spec.device_type in (None, "CPU") and not spec.device_index
