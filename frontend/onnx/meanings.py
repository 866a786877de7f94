"""What each node of a model means: a function of the model's, a user's op, or a standard operator."""

from __future__ import annotations

from collections.abc import Iterable

import onnx

from ...base.errors import FusileError
from ...base.limits import MAX_ONNX_NESTING, MAX_ONNX_NODES
from ..lang.op import Op
from ..lang.registry import defined_op, find_op
from . import operators  # noqa: F401
from .blame import name_of
from .definitions import has_definition, schema_of
from .node import OPERATORS
from .ordering import subgraphs_of
from .unsupported import Unsupported

STANDARD_DOMAINS = ("", "ai.onnx")
OLDEST_OPSET = 7  # Before it, broadcasting followed other rules.
NEWEST_OPSET = min(29, onnx.defs.onnx_opset_version())  # A later one may change what an operator means.

# A user's op cannot take the place of these. It can of any other: users supplied those before we did, and their
# models must keep calling their code. So this list never grows.
CORE_OPERATORS = frozenset(
    """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast
    CastLike Ceil Celu Clip Concat Constant ConstantOfShape Cos Cosh Div Dropout Elu Equal Erf Exp Expand Expm1 EyeLike
    Flatten Floor Gather GatherElements GatherND Gelu Gemm Greater GreaterOrEqual HardSigmoid HardSwish Hardmax Identity
    IsInf IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log Log1p LogSoftmax MatMul Max Mean Min Mish Mod Mul Neg
    Not OneHot Or PRelu Pad Pow RMSNormalization Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
    ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Round Selu Shape Shrink Sigmoid
    Sign Sin Sinh Size Slice Softmax Softplus Softsign Split Sqrt Squeeze Sub Sum Swish Tan Tanh ThresholdedRelu Tile
    Transpose Trilu Unsqueeze Where Xor
    """.split()  # noqa: SIM905
)
RANDOM_OPERATORS = frozenset(
    ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"]
)

_Key = tuple[str, str, str]


def is_supported(name: str, opset: int) -> bool:
    return name in OPERATORS or has_definition(name, opset)


def _key(domain: str, name: str, overload: str) -> _Key:
    return "" if domain in STANDARD_DOMAINS else domain, name, overload


def opset_in(owner: onnx.ModelProto | onnx.FunctionProto, default: int) -> int:
    return next((entry.version for entry in owner.opset_import if entry.domain in STANDARD_DOMAINS), default)


class Meanings:
    """Making one surveys the model, so that what cannot work is refused at once, and all of it together."""

    def __init__(self, model: onnx.ModelProto) -> None:
        if not model.HasField("graph") or not model.opset_import:
            raise FusileError("the ONNX model has no graph, or names no opset")
        self.opset = opset_in(model, NEWEST_OPSET)
        self._functions = {_key(each.domain, each.name, each.overload): each for each in model.functions}
        if len(self._functions) < len(model.functions):
            raise FusileError("two of the model's functions have the same domain, name and overload")
        self._node_counts: dict[_Key, int] = {}
        self._unsupported = Unsupported()
        self.random_nodes: list[onnx.NodeProto] = []
        count = self._survey(model.graph.node, self.opset, ())
        self._unsupported.refuse_any()
        if count > MAX_ONNX_NODES:
            raise FusileError(f"the model has {count} nodes with its functions inlined; the limit is {MAX_ONNX_NODES}")

    def function_for(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get(_key(node.domain, node.op_type, node.overload)) if self._functions else None

    def custom_op_for(self, node: onnx.NodeProto, opset: int) -> Op | None:
        """None for a standard operator."""
        if node.domain not in STANDARD_DOMAINS or not is_supported(node.op_type, opset):
            return find_op(node.op_type, node.domain)
        return None if node.op_type in CORE_OPERATORS else defined_op(node.op_type, node.domain)

    def _survey(self, nodes: Iterable[onnx.NodeProto], opset: int, callers: tuple[_Key | None, ...]) -> int:
        """How many nodes these stand for. `callers` has None for each subgraph."""
        if not 1 <= opset <= NEWEST_OPSET:
            raise _wrong_opset(opset)
        if len(callers) > MAX_ONNX_NESTING:
            raise FusileError(f"the model's functions and subgraphs are nested more than {MAX_ONNX_NESTING} deep")
        count = 0
        for node in nodes:
            count += 1 + sum(self._survey(body.node, opset, (*callers, None)) for body in subgraphs_of(node))
            if (function := self.function_for(node)) is not None:
                count += self._survey_call(node, function, callers)
            elif node not in self._unsupported:
                self._survey_operator(node, opset)
        return count

    def _survey_call(self, node: onnx.NodeProto, function: onnx.FunctionProto, callers: tuple[_Key | None, ...]) -> int:
        key = _key(node.domain, node.op_type, node.overload)
        if key in callers:
            raise FusileError(f"the model's functions are recursive: {node.op_type} calls itself at {name_of(node)!r}")
        if key not in self._node_counts:
            self._node_counts[key] = self._survey(function.node, opset_in(function, self.opset), (*callers, key))
        return self._node_counts[key]

    def _survey_operator(self, node: onnx.NodeProto, opset: int) -> None:
        try:
            is_standard = self.custom_op_for(node, opset) is None
        except FusileError as error:
            self._unsupported.add(node, hint="".join(str(error).partition(";")[1:]))
            return
        if is_standard and node.op_type in RANDOM_OPERATORS:
            self.random_nodes.append(node)
        # An older opset will do for an operator that had not changed by the oldest supported one.
        oldest = schema_of(node.op_type, OLDEST_OPSET) if is_standard and opset < OLDEST_OPSET else None
        if oldest is not None and oldest.since_version > opset:
            raise _wrong_opset(opset, f", for {node.op_type} {name_of(node)!r}")


def _wrong_opset(opset: int, where: str = "") -> FusileError:
    return FusileError(
        f"the model uses opset {opset}, but opsets {OLDEST_OPSET} to {NEWEST_OPSET} are supported{where}; "
        "onnx.version_converter can change it"
    )
