"""What the stand-in's functions do. It refuses whatever the driver's manual forbids or leaves undefined."""

import ctypes
import itertools
import math
import re
import threading
import time
import traceback
from collections import Counter
from ctypes import c_char_p, c_float, c_int, c_uint64

from cuda.bindings import driver as cu

from fusile import FusileError
from fusile.base.target import NAMED_TARGETS
from fusile.runtime.gpu.driver import OutOfMemory
from fusile.simulator.driver import SimulatedDriver

TARGETS = ("sm_90", "sm_86")
MEMORY_BYTES = 2**30
LEGACY_STREAM = 1
BEFORE_INIT = ("cuInit", "cuDriverGetVersion", "cuGetErrorString")
ERROR_TEXT = ctypes.create_string_buffer(b"as the stand-in says")


class Refusal(Exception):
    """The name of a CUresult, after CUDA_ERROR_."""


def require(condition, name="INVALID_VALUE"):
    if not condition:
        raise Refusal(name)


def store(address, value, kind=c_uint64):
    kind.from_address(address).value = value


class Backend:
    """The functions that need no context. Each context's address is 1 + its device's number."""

    def __init__(self):
        self.version, self.is_initialized, self.calls = 13000, False, Counter()
        self.contexts = [Context(name, number) for number, name in enumerate(TARGETS)]

    def handle(self, name, context, arguments):
        self.calls[name := name.decode()] += 1
        try:
            require(self.is_initialized or name in BEFORE_INIT, "NOT_INITIALIZED")
            require(hasattr(self, name) or context, "INVALID_CONTEXT")
            function = getattr(self if hasattr(self, name) else self.contexts[context - 1], name)
            function(*arguments[: function.__code__.co_argcount - 1])
        except Refusal as refusal:
            return getattr(cu.CUresult, f"CUDA_ERROR_{refusal}").value
        except KeyError:
            return cu.CUresult.CUDA_ERROR_INVALID_HANDLE.value
        except OutOfMemory:
            return cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY.value
        except FusileError:
            return cu.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS.value
        except BaseException:
            traceback.print_exc()
            return cu.CUresult.CUDA_ERROR_UNKNOWN.value
        return 0

    def cuInit(self, flags):
        require(flags == 0)
        self.is_initialized = True

    def cuDriverGetVersion(self, out):
        store(out, self.version, c_int)

    def cuGetErrorString(self, code, out):
        store(out, ctypes.addressof(ERROR_TEXT))

    def cuDeviceGetCount(self, out):
        store(out, len(self.contexts), c_int)

    def cuDeviceGet(self, out, index):
        require(index < len(self.contexts), "INVALID_DEVICE")
        store(out, index, c_int)

    def cuDeviceGetName(self, out, size, device):
        ctypes.memmove(out, b"Stand-in\0".ljust(size, b"?"), size)

    def cuDeviceTotalMem(self, out, device):
        store(out, MEMORY_BYTES)

    def cuDeviceGetAttribute(self, out, which, device):
        driver = self.contexts[device].driver
        known = {
            "COMPUTE_CAPABILITY_MAJOR": driver.capability // 10,
            "COMPUTE_CAPABILITY_MINOR": driver.capability % 10,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": driver.shared_bytes,
            "MULTIPROCESSOR_COUNT": driver.multiprocessors - 2,  # Not the named target's, so that tests can tell.
            "CONCURRENT_MANAGED_ACCESS": 1,
        }
        store(out, known[cu.CUdevice_attribute(which).name.removeprefix("CU_DEVICE_ATTRIBUTE_")], c_int)

    def cuDevicePrimaryCtxRetain(self, out, device):
        store(out, device + 1)

    def cuDevicePrimaryCtxRelease(self, device):
        require(self.calls["cuDevicePrimaryCtxRelease"] <= self.calls["cuDevicePrimaryCtxRetain"], "INVALID_CONTEXT")


class Context:
    def __init__(self, target, number):
        self.driver = SimulatedDriver(NAMED_TARGETS[target], MEMORY_BYTES, checks=True)
        self.driver._handles = self.handles = itertools.count((number + 1) << 40, 256)  # No other context has them.
        self.allocations, self.functions, self.dynamic_limits, self.graphs, self.instances = {}, {}, {}, {}, {}
        self.times, self.capturing = {}, set()

    def stream(self, handle, *, may_capture=False):
        handle = handle or LEGACY_STREAM
        require(handle in self.driver._streams, "INVALID_HANDLE")
        require(may_capture or handle not in self.capturing, "STREAM_CAPTURE_UNSUPPORTED")
        return handle

    def require_idle(self):
        """The manual does not promise that what is freed outlives the work that uses it."""
        require(threading.active_count() > 1 or not self.driver._queues.ends(), "NOT_PERMITTED")

    def cuCtxSynchronize(self):
        require(not self.capturing, "STREAM_CAPTURE_UNSUPPORTED")
        self.driver.synchronize_all()

    def cuMemGetInfo(self, free, total):
        store(free, MEMORY_BYTES - sum(size for _, size in self.allocations.values()))
        store(total, MEMORY_BYTES)

    def allocate(self, out, kind, size):
        require(size > 0)
        address = self.driver.allocate(kind, size)
        self.allocations[address] = kind, size
        store(out, address)

    def cuMemAlloc(self, out, size):
        self.allocate(out, "device", size)

    def cuMemAllocManaged(self, out, size, flags):
        require(flags == cu.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL)
        self.allocate(out, "managed", size)

    def cuMemHostAlloc(self, out, size, flags):
        require(flags < 8)
        self.allocate(out, "pinned", size)

    def free(self, address, kinds):
        require(self.allocations[address][0] in kinds)
        self.require_idle()
        self.driver.free(self.allocations.pop(address)[0], address)

    def cuMemFree(self, address):
        self.free(address, ("device", "managed"))

    def cuMemFreeHost(self, address):
        self.free(address, ("pinned",))

    def is_known(self, address, size):
        with self.driver._lock:
            found = self.driver._machine.allocation_at(address)
        require(address and (found is None or address + size <= sum(found)))
        return found is not None

    def cuMemcpyAsync(self, destination, source, size, stream):
        require(self.is_known(destination, size) | self.is_known(source, size))
        require(abs(destination - source) >= size)
        self.driver.copy(destination, source, size, self.stream(stream))

    def cuMemcpyDtoHAsync(self, destination, source, size, stream):
        require(self.is_known(source, size))
        self.driver.copy(destination, source, size, self.stream(stream))

    def cuMemsetD8Async(self, address, byte, size, stream):
        require(self.is_known(address, size))
        self.driver.fill(address, byte, size, self.stream(stream, may_capture=True))

    def cuStreamCreate(self, out, flags):
        require(flags == cu.CUstream_flags.CU_STREAM_NON_BLOCKING)  # The only kind that is simulated.
        store(out, self.driver.create_stream())

    def cuStreamDestroy(self, stream):
        require(self.stream(stream) != LEGACY_STREAM, "INVALID_HANDLE")
        self.driver.destroy_stream(stream)

    def cuStreamSynchronize(self, stream):
        self.driver.synchronize(self.stream(stream))

    def cuStreamWaitEvent(self, stream, event, flags):
        require(flags == 0)
        self.driver.enqueue_wait(event, self.stream(stream))

    def cuEventCreate(self, out, flags):
        event = self.driver.create_event(timed := not flags & cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        if timed:
            self.times[event] = None
        store(out, event)

    def cuEventDestroy(self, event):
        self.driver.destroy_event(event)
        self.times.pop(event, None)

    def cuEventRecord(self, event, stream):
        require(event in self.driver._events, "INVALID_HANDLE")
        if event in self.times:
            self.times[event] = None
            self.driver._enqueue(self.stream(stream), lambda: self.times.update({event: time.perf_counter()}))
        self.driver.record(event, self.stream(stream))

    def cuEventQuery(self, event):
        require(self.driver.is_reached(event), "NOT_READY")

    def cuEventSynchronize(self, event):
        self.driver.synchronize_event(event)

    def cuEventElapsedTime(self, out, start, end):
        require(self.times[start] and self.times[end], "NOT_READY")
        store(out, (self.times[end] - self.times[start]) * 1000, c_float)

    def cuModuleLoadDataEx(self, out, ptx, count, keys, values):
        given = zip((c_int * count).from_address(keys), (c_uint64 * count).from_address(values), strict=True)
        options = {cu.CUjit_option(key).name: value for key, value in given}
        try:
            module = self.driver.load(text := c_char_p(ptx).value.decode())
            for name in re.findall(r"\.entry\s+([\w$]+)", text):  # The driver compiles them all now.
                self.driver.function(module, name)
            store(out, module)
        except FusileError as error:
            log = str(error).encode()[: (options["CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES"] & 0xFFFFFFFF) - 1] + b"\0"
            ctypes.memmove(options["CU_JIT_ERROR_LOG_BUFFER"], log, len(log))
            raise Refusal("INVALID_PTX") from None

    def cuModuleUnload(self, module):
        self.require_idle()
        self.driver.unload(module)

    def cuModuleGetFunction(self, out, module, name):
        try:
            function = self.driver.function(module, c_char_p(name).value.decode())
        except FusileError:
            raise Refusal("NOT_FOUND") from None
        self.functions[function.handle] = function
        self.dynamic_limits[function.handle] = 48 * 1024 - function.static_shared_bytes
        store(out, function.handle)

    def cuFuncGetAttribute(self, out, which, handle):
        function = self.functions[handle]
        known = {"SHARED_SIZE_BYTES": function.static_shared_bytes, "MAX_THREADS_PER_BLOCK": function.max_threads}
        store(out, known[cu.CUfunction_attribute(which).name.removeprefix("CU_FUNC_ATTRIBUTE_")], c_int)

    def cuFuncSetAttribute(self, handle, which, value):
        require(which == cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        require(value + self.functions[handle].static_shared_bytes <= self.driver.shared_bytes)
        self.dynamic_limits[handle] = value

    def cuFuncGetParamInfo(self, handle, position, offset, size):
        sizes = self.driver.parameter_sizes(handle)
        require(position < len(sizes))
        store(offset, sum(sizes[:position]))
        store(size, sizes[position])

    def cuLaunchKernel(self, handle, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra):
        grid, block = (gx, gy, gz), (bx, by, bz)
        require(0 not in grid + block and gx < 2**31 and max(gy, gz) < 2**16 and bz <= 64 and not extra)
        require(math.prod(block) <= self.functions[handle].max_threads and shared <= self.dynamic_limits[handle])
        self.driver.launch(handle, grid, block, shared, self.stream(stream, may_capture=True), parameters)

    def cuTensorMapEncodeTiled(self, out, kind, rank, start, sizes, strides, box, steps, weave, swizzle, l2, fill):
        encode = ctypes.CFUNCTYPE(c_int, *[c_uint64] * 12)(self.driver.native_calls.encode_tensor_map)
        if code := encode(out, kind, rank, start, sizes, strides, box, steps, weave, swizzle, l2, fill):
            raise Refusal(cu.CUresult(code).name.removeprefix("CUDA_ERROR_"))

    def cuStreamBeginCapture(self, stream, mode):
        require(self.stream(stream) != LEGACY_STREAM, "STREAM_CAPTURE_UNSUPPORTED")
        self.capturing.add(stream)
        self.driver.begin_capture(stream)

    def cuStreamEndCapture(self, stream, out):
        self.capturing.remove(stream)
        self.graphs[graph := next(self.handles)] = self.driver.end_capture(stream)
        store(out, graph)

    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self.instances[instance := next(self.handles)] = self.graphs[graph]
        store(out, instance)

    def cuGraphLaunch(self, instance, stream):
        self.driver.launch_graph(self.instances[instance], self.stream(stream))

    def cuGraphDestroy(self, graph):
        del self.graphs[graph]

    def cuGraphExecDestroy(self, instance):
        self.driver.destroy_graph(self.instances.pop(instance))
