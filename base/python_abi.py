"""What the native function behind `execute` shares with Python. NumPy keeps the parts used here across its releases."""

import ctypes

PYTHON_ENTRY_POINT = "fusile_call_from_python"
ALLOCATOR = "fusile_allocate"
DTYPE_SLOTS = 32  # More than the largest `DType.value`.

# NumPy's flags, and positions in its table of functions.
C_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400
NEW_FROM_DESCR, SET_BASE_OBJECT = 94, 282


class ArrayObject(ctypes.Structure):
    """The start of a NumPy array."""

    _fields_ = (
        ("counts", ctypes.c_char * (object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p))),
        ("type", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("base", ctypes.c_void_p),
        ("dtype", ctypes.c_void_p),
        ("flags", ctypes.c_int32),
    )


class PythonCall(ctypes.Structure):
    """The `self` of the function, as a `bytes` object."""

    _fields_ = (
        ("program", ctypes.c_void_p),
        ("state", ctypes.c_void_p),
        ("inputs", ctypes.c_void_p),
        ("outputs", ctypes.c_void_p),
        ("input_count", ctypes.c_int64),
        ("output_count", ctypes.c_int64),
        ("buffers", ctypes.c_void_p),  # The positions of the inputs that must be fit to update in place.
        ("buffer_count", ctypes.c_int64),
        ("numpy_functions", ctypes.c_void_p),
        ("array_type", ctypes.c_void_p),
        ("tensor_type", ctypes.c_void_p),
        ("array_slot", ctypes.c_int64),  # Where in a `Tensor` its array is.
        ("declined", ctypes.c_void_p),
        ("failed", ctypes.c_void_p),
        ("dtypes", ctypes.c_void_p * DTYPE_SLOTS),  # NumPy's own object for each `DType.value`.
        ("itemsizes", ctypes.c_int64 * DTYPE_SLOTS),
    )
