"""Tiers, tolerances, and the tests a drawn case must pass to be kept."""

from dataclasses import replace

import numpy as np

from litert_support import oracle
from litert_support.model import limits

from .case import require

EDGE_TPU = """ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED
    L2_NORMALIZATION LOGISTIC LSTM UNIDIRECTIONAL_SEQUENCE_LSTM MAXIMUM MAX_POOL_2D MEAN MINIMUM MUL PACK PAD PRELU
    QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT SLICE
    SOFTMAX SPACE_TO_DEPTH SPLIT SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH TRANSPOSE TRANSPOSE_CONV"""
VISION_AND_AUDIO = """ABS ARG_MAX BATCH_MATMUL BATCH_TO_SPACE_ND CAST COMPLEX_ABS DEPTH_TO_SPACE DEQUANTIZE DIV EXP
    GATHER GELU HARD_SWISH LEAKY_RELU LOG MIRROR_PAD PADV2 RFFT2D SHAPE SPACE_TO_BATCH_ND SPLIT_V SQRT SVDF TILE UNPACK
    TFLite_Detection_PostProcess AudioSpectrogram Mfcc GRAPH"""
TIER_1 = set((EDGE_TPU + " " + VISION_AND_AUDIO).split())

# Float32 error allowances by operator: (atol as a share of a typical output, rtol). Unlisted operators are exact.
ALLOWANCES = {
    (1e-6, 1e-6): """ADD SUB MUL DIV SQRT SQUARE SQUARED_DIFFERENCE DEQUANTIZE LEAKY_RELU PRELU FLOOR_MOD
        FAKE_QUANT STABLEHLO_ADD STABLEHLO_MULTIPLY""",
    (2e-6, 1e-5): """EXP LOG SIN COS TANH LOGISTIC ELU GELU HARD_SWISH POW ATAN2 RSQRT COMPLEX_ABS SOFTMAX
        L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION RANGE NON_MAX_SUPPRESSION_V5 TFLite_Detection_PostProcess""",
    (2e-5, 1e-5): """CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV CONV_3D CONV_3D_TRANSPOSE BATCH_MATMUL
        AVERAGE_POOL_2D L2_POOL_2D RESIZE_BILINEAR MEAN SUM REDUCE_PROD CUMSUM ADD_N LOG_SOFTMAX SEGMENT_SUM
        UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD SCATTER_ND EMBEDDING_LOOKUP_SPARSE REDUCE_WINDOW RFFT2D
        AudioSpectrogram Mfcc RANDOM_STANDARD_NORMAL""",
    (5e-5, 2e-5): """LSTM UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM RNN UNIDIRECTIONAL_SEQUENCE_RNN
        BIDIRECTIONAL_SEQUENCE_RNN SVDF""",
}
ALLOWANCE = {name: allowance for allowance, names in ALLOWANCES.items() for name in names.split()}

# Quantized kernels whose result comes from libm, directly or through a table: one step of slack.
LIBM_8_BIT = {"ELU", "GELU", "EXP", "LOG", "SIN", "COS"}
LIBM_16_BIT = LIBM_8_BIT | {"SOFTMAX"}


def tier(operator):
    return 1 if operator in TIER_1 else 2


def tolerance(c, expected):
    nodes = [node for graph in c.graphs for node in graph.nodes]
    floats = [value for value in expected if value.dtype.kind in "fc" and value.size]
    if not floats:
        through_libm = LIBM_16_BIT if c.kind == "qi16" else LIBM_8_BIT
        return int(c.kind[0] == "q" and c.operator in through_libm), 0
    used = [ALLOWANCE[n.name] for n in nodes if n.name in ALLOWANCE and any(t.kind[0] in "fc" for t in n.outputs)]
    if c.operator == "EMBEDDING_LOOKUP" and c.kind == "hybrid":
        used.append(ALLOWANCE["DEQUANTIZE"])
    if not used:
        return 0, 0
    share, rtol = max(used)
    typical = max(float(np.quantile(np.abs(value), 0.9) or np.abs(value).max()) for value in floats)
    if share < 1e-5 and len(used) == 1:  # No cancellation to cover, so large outputs earn no extra slack.
        typical = min(typical, 1)
    if len(used) > 1:  # Errors compound along a chain.
        share, rtol = 3 * share, 3 * rtol
    if floats[0].dtype == np.float16:
        share, rtol = 1e-3, 2e-3
    elif floats[0].dtype in (np.float64, np.complex128):
        share, rtol = share * 1e-7, rtol * 1e-7
    return float(f"{share * typical:.1e}"), float(f"{rtol:.1e}")


def require_informative(c, expected):
    for value in expected:
        require(value.dtype.kind not in "fc" or np.isfinite(value).all(), "output is not finite")
    if c.may_be_constant or c.has("empty"):
        return
    tensor, value = max(zip(c.graph.outputs, expected, strict=True), key=lambda pair: pair[1].size)
    require(value.size, "output is empty")
    require(value.size == 1 or len(np.unique(value)) > 1, "output is constant")
    clamped = any(node.options.get("fusedActivationFunction") for node in c.graph.nodes)
    if clamped and value.size > 8:
        require(np.isin(value, (value.min(), value.max())).mean() < 0.75, "output is mostly clamped")
    if c.has("relu6", "relu1"):
        top = max(
            replace(t, value=v).real().max() + (t.quant[0] if t.quant else 0)
            for t, v in zip(c.graph.outputs, expected, strict=True)
        )
        require(top >= (6 if c.has("relu6") else 1), "the activation's upper bound is never reached")
    for tensor, value in zip(c.graph.outputs, expected, strict=True):
        if tensor.quant and value.size > 1:
            require(np.isin(value, limits(tensor.kind)).mean() <= 0.5, "output is mostly saturated")


def require_repeatable(c, model, inputs, expected):
    """The answer must not depend on stale memory or on how the oracle shares buffers."""
    for byte, keep_tensors in (0x5A, False), (0xC1, True):
        oracle.fill_new_memory(byte)
        difference = oracle.mismatch(oracle.run(model, inputs, c.resolver, keep_tensors), expected)
        require(difference is None, f"not repeatable: {difference}")


def require_stable(c, model, inputs, expected, atol, rtol):
    """Nudging float inputs by a few last places must not flip a threshold inside the model."""
    for _ in range(8):
        nudged = [
            np.asarray(x * c.rng.uniform(1 - 4e-7, 1 + 4e-7, x.shape), x.dtype) if x.dtype == np.float32 else x
            for x in inputs
        ]
        require(
            oracle.mismatch(oracle.run(model, nudged, c.resolver), expected, atol, rtol) is None, "too near a threshold"
        )
