"""A `METH_FASTCALL` function that runs any program, at a tenth of the cost of filling its descriptors through ctypes.

It takes dense arrays or CPU `Tensor`s, and gives a list of `Tensor`s. A buffer must be a writable `Tensor` that
overlaps no other input. For any other arguments it gives `declined`, and if the program fails, `failed`.
"""

from __future__ import annotations

import ctypes
from typing import Any

from ..base import python_abi
from ..base.abi import TensorDescriptor
from ..base.limits import MAX_RANK
from ..base.python_abi import ArrayObject, PythonCall
from .llvm import I32, I64, POINTER, VOID, Emitter, Value
from .spare_memory import add_spare_memory

_DENSE = python_abi.C_CONTIGUOUS | python_abi.ALIGNED
_NULL = POINTER(None)


def add_python_entry(module: Any) -> None:
    _Entry(module).emit_all()


class _Entry:
    def __init__(self, module: Any) -> None:
        self.emit = Emitter(module, python_abi.PYTHON_ENTRY_POINT, POINTER, [POINTER, POINTER, I64], exported=True)
        self.call = self.emit.external("PyBytes_AsString", POINTER, [self.emit.function.args[0]])
        self.declining = self.emit.append_basic_block("declining")

    def emit_all(self) -> None:
        emit, (_, arguments, count) = self.emit, self.emit.function.args
        self._decline_unless(count, emit.get_field(self.call, PythonCall.input_count))
        with emit.counting(count) as position:
            argument = emit.load(emit.at(arguments, position, POINTER), typ=POINTER)
            self._describe(self._array_of(argument), self._descriptor(PythonCall.inputs, position))
        with emit.counting(emit.get_field(self.call, PythonCall.buffer_count)) as number:
            position = emit.load(emit.at(self._field(PythonCall.buffers), number, I64), typ=I64)
            self._check_buffer(emit.load(emit.at(arguments, position, POINTER), typ=POINTER), position, count)
        thread = emit.external("PyEval_SaveThread", POINTER, [])
        tables = [self._field(field) for field in (PythonCall.state, PythonCall.inputs, PythonCall.outputs)]
        status = emit.call_pointer(self._field(PythonCall.program), I32, tables)
        emit.external("PyEval_RestoreThread", VOID, [thread])
        with emit.if_then(emit.icmp_signed("!=", status, I32(0)), likely=False):
            emit.ret(self._new_reference(self._field(PythonCall.failed)))
        emit.ret(self._outputs())
        emit.position_at_end(self.declining)
        emit.ret(self._new_reference(self._field(PythonCall.declined)))

    def _field(self, field: Any) -> Value:
        return self.emit.get_field(self.call, field, POINTER)

    def _descriptor(self, table: Any, position: Value) -> Value:
        return self.emit.at(self._field(table), self.emit.mul(position, I64(ctypes.sizeof(TensorDescriptor))))

    def _dtype_object(self, code: Value) -> Value:
        return self.emit.load(
            self.emit.at(self.emit.at(self.call, PythonCall.dtypes.offset), code, POINTER), typ=POINTER
        )

    def _array_slot(self, tensor: Value) -> Value:
        return self.emit.at(tensor, self.emit.get_field(self.call, PythonCall.array_slot))

    def _new_reference(self, target: Value) -> Value:
        self.emit.external("Py_IncRef", VOID, [target])
        return target

    def _decline_unless(self, found: Value, wanted: Value) -> None:
        self.emit.leave_if(self.emit.icmp_unsigned("!=", found, wanted), self.declining)

    def _array_of(self, argument: Value) -> Value:
        emit, slot = self.emit, self.emit.stack_slot(POINTER)
        emit.store(argument, slot)
        kind = emit.get_field(argument, ArrayObject.type, POINTER)
        with emit.if_then(emit.icmp_unsigned("==", kind, self._field(PythonCall.tensor_type))):
            emit.store(emit.load(self._array_slot(argument), typ=POINTER), slot)
        array = emit.load(slot, typ=POINTER)
        self._decline_unless(emit.get_field(array, ArrayObject.type, POINTER), self._field(PythonCall.array_type))
        self._decline_unless(emit.and_(emit.get_field(array, ArrayObject.flags, I32), I32(_DENSE)), I32(_DENSE))
        return array

    def _describe(self, array: Value, descriptor: Value) -> None:
        emit, found = self.emit, self.emit.append_basic_block("found")
        with emit.counting(I64(python_abi.DTYPE_SLOTS)) as code:
            emit.set_field(descriptor, TensorDescriptor.dtype, emit.trunc(code, I32))
            dtype = emit.get_field(array, ArrayObject.dtype, POINTER)
            emit.leave_if(emit.icmp_unsigned("==", dtype, self._dtype_object(code)), found)
        emit.branch(self.declining)
        emit.position_at_end(found)
        rank, shape = emit.get_field(array, ArrayObject.rank, I32), emit.get_field(array, ArrayObject.shape, POINTER)
        emit.set_field(descriptor, TensorDescriptor.data, emit.get_field(array, ArrayObject.data, POINTER))
        emit.set_field(descriptor, TensorDescriptor.rank, rank)
        with emit.counting(emit.intrinsic("smin", [emit.sext(rank, I64), I64(MAX_RANK)])) as axis:
            size = emit.load(emit.at(shape, axis, I64), typ=I64)
            emit.store(size, emit.at(emit.at(descriptor, TensorDescriptor.shape.offset), axis, I64))

    def _check_buffer(self, argument: Value, position: Value, count: Value) -> None:
        emit, writable = self.emit, I32(python_abi.WRITEABLE)
        self._decline_unless(emit.get_field(argument, ArrayObject.type, POINTER), self._field(PythonCall.tensor_type))
        array = emit.load(self._array_slot(argument), typ=POINTER)
        self._decline_unless(emit.and_(emit.get_field(array, ArrayObject.flags, I32), writable), writable)
        own = self._span(position)
        with emit.counting(count) as other:
            starts, ends = zip(own, self._span(other), strict=True)
            overlaps = emit.icmp_unsigned("<", emit.intrinsic("umax", starts), emit.intrinsic("umin", ends))
            emit.leave_if(emit.and_(overlaps, emit.icmp_signed("!=", other, position)), self.declining)

    def _span(self, position: Value) -> tuple[Value, Value]:
        """The addresses at which an input starts and ends."""
        emit, descriptor, size = self.emit, self._descriptor(PythonCall.inputs, position), self.emit.stack_slot(I64)
        code, rank = (
            emit.sext(emit.get_field(descriptor, x, I32), I64) for x in (TensorDescriptor.dtype, TensorDescriptor.rank)
        )
        emit.store(emit.load(emit.at(emit.at(self.call, PythonCall.itemsizes.offset), code, I64), typ=I64), size)
        with emit.counting(emit.intrinsic("smin", [rank, I64(MAX_RANK)])) as axis:
            extent = emit.load(emit.at(emit.at(descriptor, TensorDescriptor.shape.offset), axis, I64), typ=I64)
            emit.store(emit.mul(emit.load(size, typ=I64), extent), size)
        start = emit.get_field(descriptor, TensorDescriptor.data)
        return start, emit.add(start, emit.load(size, typ=I64))

    def _numpy(self, number: int, result: Any, arguments: list[Value]) -> Value:
        function = self.emit.load(self.emit.at(self._field(PythonCall.numpy_functions), number, POINTER), typ=POINTER)
        return self.emit.call_pointer(function, result, arguments)

    def _outputs(self) -> Value:
        """The list first holds an owner for each output's memory, so that dropping it after an error frees them all."""
        emit, count = self.emit, self.emit.get_field(self.call, PythonCall.output_count)

        def made(result: Value) -> Value:
            with emit.if_then(emit.icmp_unsigned("==", result, _NULL), likely=False):
                emit.external("Py_DecRef", VOID, [results])
                emit.ret(_NULL)
            return result

        results = emit.external("PyList_New", POINTER, [count])
        made(results)
        with emit.counting(count) as position:
            memory = emit.get_field(self._descriptor(PythonCall.outputs, position), TensorDescriptor.data, POINTER)
            owner = made(emit.external("PyCapsule_New", POINTER, [memory, _NULL, _free_capsule(emit.module)]))
            emit.external("PyList_SetItem", I32, [results, position, owner])
        with emit.counting(count) as position:
            array = made(self._new_array(self._descriptor(PythonCall.outputs, position)))
            owner = self._new_reference(emit.external("PyList_GetItem", POINTER, [results, position]))
            self._numpy(python_abi.SET_BASE_OBJECT, I32, [array, owner])
            emit.external("PyList_SetItem", I32, [results, position, array])
            tensor = made(emit.external("PyType_GenericAlloc", POINTER, [self._field(PythonCall.tensor_type), I64(0)]))
            emit.store(self._new_reference(array), self._array_slot(tensor))
            emit.external("PyList_SetItem", I32, [results, position, tensor])
        return results

    def _new_array(self, descriptor: Value) -> Value:
        emit = self.emit
        code, rank = (emit.get_field(descriptor, x, I32) for x in (TensorDescriptor.dtype, TensorDescriptor.rank))
        dtype = self._new_reference(self._dtype_object(emit.sext(code, I64)))
        shape, data = (
            emit.at(descriptor, TensorDescriptor.shape.offset),
            emit.get_field(descriptor, TensorDescriptor.data, POINTER),
        )
        arguments = [
            self._field(PythonCall.array_type),
            dtype,
            rank,
            shape,
            _NULL,
            data,
            I32(_DENSE | python_abi.WRITEABLE),
            _NULL,
        ]
        return self._numpy(python_abi.NEW_FROM_DESCR, POINTER, arguments)


def _free_capsule(module: Any) -> Any:
    """The capsule dies after the last array, view or DLPack export that uses its memory."""
    emit = Emitter(module, "free_capsule", VOID, [POINTER])
    memory = emit.external("PyCapsule_GetPointer", POINTER, [emit.function.args[0], _NULL])
    emit.call(add_spare_memory(module), [memory])
    emit.ret_void()
    return emit.function
