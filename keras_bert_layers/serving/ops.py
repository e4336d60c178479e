"""The ops that an export may use: those that every stock TF Serving since 2.12 has.

A list of what is allowed, because the TensorFlow that writes an export has ops that servers
lack, and a missing op inside a function passes loading and fails on the first request.
"""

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
