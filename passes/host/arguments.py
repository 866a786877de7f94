"""The start of a host program: bind the symbols from the inputs' sizes, and check all the other sizes."""

from __future__ import annotations

from xdsl.ir import Block, SSAValue

from ...ir import graph, host
from ...ir.attributes import BufferAttr, RefAttr, type_of
from ...ir.expr import Dim, Expr, format_shape, symbol, symbols_of
from ...ir.symbols import solve_symbols


def checked_inputs(block: Block, function: graph.FuncOp) -> list[SSAValue]:
    names = function.inputs.data
    defaults = {op.input: op.data.data for op in function.block.ops if isinstance(op, graph.DefaultOp)}
    inputs: list[SSAValue] = []
    for position, (name, argument) in enumerate(zip(names, function.block.args, strict=True)):
        details = {"mutable": isinstance(argument.type, BufferAttr), "default": defaults.get(argument)}
        op = host.InputOp.make([], [RefAttr.new(type_of(argument))], position=position, title=name, **details)
        block.add_op(op)
        inputs.append(op.result)

    shapes = [type_of(value).shape for value in inputs]
    solutions = solve_symbols(shapes)
    plain = {(step.input, step.axis): step.symbol.expr for step in solutions if (step.factor, step.rest) == (1, 0)}
    given: dict[tuple[int, int], Dim] = {}
    for number, shape in enumerate(shapes):
        for axis in range(len(shape)):
            given[number, axis] = plain.get((number, axis), symbol(f"#input{number}.{axis}"))
            block.add_op(host.BindOp.make([inputs[number]], symbol=given[number, axis], axis=axis))

    def mismatch(number: int, axis: int) -> str:
        return (
            f"input {names[number]!r} must have shape {format_shape(shapes[number])}, but its axis {axis} has size {{}}"
        )

    for step in solutions:
        if (step.input, step.axis) not in plain:
            size = given[step.input, step.axis]
            block.add_op(host.LetOp.make(symbol=step.symbol.expr, value=step.value(size)))
            # The test is on the size, since an expression of the symbol would take it that it is not negative.
            low, high = (step.rest, size) if step.factor > 0 else (size, step.rest)
            message = mismatch(step.input, step.axis)
            block.add_op(host.AssertOp.make(lhs=low, relation="<=", rhs=high, message=message, values=(size,)))

    sources = {step.symbol: step for step in solutions}
    for (number, axis), size in given.items():
        declared = shapes[number][axis]
        if size != declared:
            used = symbols_of(declared)
            clauses = [f"{x.name} is {{}} from axis {sources[x].axis} of {names[sources[x].input]!r}" for x in used]
            message = mismatch(number, axis) + (f", and {' and '.join(clauses)}" if isinstance(declared, Expr) else "")
            values = (size, *(x.expr for x in used))
            block.add_op(host.AssertOp.make(lhs=size, relation="==", rhs=declared, message=message, values=values))
    return inputs
