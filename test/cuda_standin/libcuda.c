/* A stand-in for NVIDIA's driver, so that the real cuda.bindings can be tested with no GPU.
 *
 * Each function must have the type that cudaTypedefs.h gives it for the version that it is offered at. This file keeps
 * each thread's stack of contexts, and hands every other call to backend.py.
 */
#include <cudaTypedefs.h>
#include <stdint.h>
#include <string.h>

/* backend.py sets these. */
int (*standin_handler)(const char *name, CUcontext context, uint64_t *arguments);
const char *standin_failing; /* The function that fails, with the code below. */
int standin_failure;
int standin_skips_launches; /* To measure what a launch costs above the driver. */

static _Thread_local CUcontext contexts[8];
static _Thread_local int top;

#define FAIL_IF_ASKED(name) \
    if (standin_failing && strcmp(standin_failing, name) == 0) return standin_failure

static CUresult forward(const char *name, uint64_t *arguments) {
    FAIL_IF_ASKED(name);
    if (standin_skips_launches && (!strcmp(name, "cuLaunchKernel") || !strcmp(name, "cuGraphLaunch"))) return 0;
    return standin_handler(name, contexts[top], arguments);
}

#define W(x) (uint64_t)(x)
#define FORWARDED(X) \
    X(cuInit, 2000, (unsigned flags), flags) \
    X(cuDriverGetVersion, 2020, (int *version), W(version)) \
    X(cuGetErrorString, 6000, (CUresult code, const char **text), code, W(text)) \
    X(cuDeviceGetCount, 2000, (int *count), W(count)) \
    X(cuDeviceGet, 2000, (CUdevice *device, int index), W(device), index) \
    X(cuDeviceGetName, 2000, (char *name, int size, CUdevice device), W(name), size, device) \
    X(cuDeviceTotalMem, 3020, (size_t *size, CUdevice device), W(size), device) \
    X(cuDeviceGetAttribute, 2000, (int *value, CUdevice_attribute which, CUdevice device), W(value), which, device) \
    X(cuDevicePrimaryCtxRetain, 7000, (CUcontext *context, CUdevice device), W(context), device) \
    X(cuDevicePrimaryCtxRelease, 11000, (CUdevice device), device) \
    X(cuCtxSynchronize, 2000, (void), 0) \
    X(cuMemGetInfo, 3020, (size_t *unused, size_t *total), W(unused), W(total)) \
    X(cuMemAlloc, 3020, (CUdeviceptr *address, size_t size), W(address), size) \
    X(cuMemAllocManaged, 6000, (CUdeviceptr *address, size_t size, unsigned flags), W(address), size, flags) \
    X(cuMemHostAlloc, 2020, (void **address, size_t size, unsigned flags), W(address), size, flags) \
    X(cuMemFree, 3020, (CUdeviceptr address), address) \
    X(cuMemFreeHost, 2000, (void *address), W(address)) \
    X(cuMemcpyAsync, 4000, (CUdeviceptr to, CUdeviceptr from, size_t size, CUstream on), to, from, size, W(on)) \
    X(cuMemcpyDtoHAsync, 3020, (void *to, CUdeviceptr from, size_t size, CUstream on), W(to), from, size, W(on)) \
    X(cuMemsetD8Async, 3020, (CUdeviceptr to, unsigned char byte, size_t size, CUstream on), to, byte, size, W(on)) \
    X(cuStreamCreate, 2000, (CUstream *stream, unsigned flags), W(stream), flags) \
    X(cuStreamDestroy, 4000, (CUstream stream), W(stream)) \
    X(cuStreamSynchronize, 2000, (CUstream stream), W(stream)) \
    X(cuStreamWaitEvent, 3020, (CUstream stream, CUevent event, unsigned flags), W(stream), W(event), flags) \
    X(cuEventCreate, 2000, (CUevent *event, unsigned flags), W(event), flags) \
    X(cuEventDestroy, 4000, (CUevent event), W(event)) \
    X(cuEventRecord, 2000, (CUevent event, CUstream stream), W(event), W(stream)) \
    X(cuEventQuery, 2000, (CUevent event), W(event)) \
    X(cuEventSynchronize, 2000, (CUevent event), W(event)) \
    X(cuEventElapsedTime, 12080, (float *milliseconds, CUevent start, CUevent end), W(milliseconds), W(start), W(end)) \
    X(cuModuleLoadDataEx, 2010, (CUmodule *module, const void *ptx, unsigned count, CUjit_option *keys, void **values), \
      W(module), W(ptx), count, W(keys), W(values)) \
    X(cuModuleUnload, 2000, (CUmodule module), W(module)) \
    X(cuModuleGetFunction, 2000, (CUfunction *f, CUmodule module, const char *name), W(f), W(module), W(name)) \
    X(cuFuncGetAttribute, 2020, (int *value, CUfunction_attribute which, CUfunction f), W(value), which, W(f)) \
    X(cuFuncSetAttribute, 9000, (CUfunction f, CUfunction_attribute which, int value), W(f), which, value) \
    X(cuFuncGetParamInfo, 12040, (CUfunction f, size_t n, size_t *offset, size_t *size), W(f), n, W(offset), W(size)) \
    X(cuLaunchKernel, 4000, \
      (CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, \
       CUstream on, void **parameters, void **extra), \
      W(f), gx, gy, gz, bx, by, bz, shared, W(on), W(parameters), W(extra)) \
    X(cuTensorMapEncodeTiled, 12000, \
      (CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address, const cuuint64_t *sizes, \
       const cuuint64_t *strides, const cuuint32_t *box, const cuuint32_t *steps, CUtensorMapInterleave interleave, \
       CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill), \
      W(map), type, rank, W(address), W(sizes), W(strides), W(box), W(steps), interleave, swizzle, promotion, fill) \
    X(cuStreamBeginCapture, 10010, (CUstream stream, CUstreamCaptureMode mode), W(stream), mode) \
    X(cuStreamEndCapture, 10000, (CUstream stream, CUgraph *graph), W(stream), W(graph)) \
    X(cuGraphInstantiateWithFlags, 11040, (CUgraphExec *made, CUgraph graph, unsigned long long flags), W(made), \
      W(graph), flags) \
    X(cuGraphLaunch, 10000, (CUgraphExec graph, CUstream stream), W(graph), W(stream)) \
    X(cuGraphDestroy, 10000, (CUgraph graph), W(graph)) \
    X(cuGraphExecDestroy, 10000, (CUgraphExec graph), W(graph))

#define DEFINE(name, version, parameters, ...) \
    static CUresult our_##name parameters { return forward(#name, (uint64_t[]){__VA_ARGS__}); }
FORWARDED(DEFINE)

static CUresult our_cuCtxGetCurrent(CUcontext *context) {
    FAIL_IF_ASKED("cuCtxGetCurrent");
    *context = contexts[top];
    return CUDA_SUCCESS;
}

static CUresult our_cuCtxSetCurrent(CUcontext context) {
    FAIL_IF_ASKED("cuCtxSetCurrent");
    contexts[top] = context;
    return CUDA_SUCCESS;
}

static CUresult our_cuCtxPushCurrent(CUcontext context) {
    FAIL_IF_ASKED("cuCtxPushCurrent");
    if (top == 7 || !context) return CUDA_ERROR_INVALID_CONTEXT;
    contexts[++top] = context;
    return CUDA_SUCCESS;
}

static CUresult our_cuCtxPopCurrent(CUcontext *context) {
    if (top == 0) return CUDA_ERROR_INVALID_CONTEXT;
    *context = contexts[top--];
    FAIL_IF_ASKED("cuCtxPopCurrent");
    return CUDA_SUCCESS;
}

static CUresult our_cuGetProcAddress(const char *, void **, int, cuuint64_t, CUdriverProcAddressQueryResult *);

/* A function of another type does not compile. */
#define OFFER(name, version, ...) {#name, version, _Generic(&our_##name, PFN_##name##_v##version: our_##name)},
static const struct {
    const char *name;
    int version;
    void *address;
} offers[] = {
    FORWARDED(OFFER)
    OFFER(cuCtxGetCurrent, 4000)
    OFFER(cuCtxSetCurrent, 4000)
    OFFER(cuCtxPushCurrent, 4000)
    OFFER(cuCtxPopCurrent, 4000)
    OFFER(cuGetProcAddress, 12000)
    {"cuCtxSynchronize", 13000, NULL}, /* From then on the name means a function that takes a context. */
};

CUresult cuGetProcAddress_v2(const char *name, void **address, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    *address = NULL;
    for (size_t i = 0; i < sizeof offers / sizeof *offers; i++)
        if (strcmp(offers[i].name, name) == 0 && offers[i].version <= version && version <= 13000)
            *address = offers[i].address;
    if (status) *status = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

static CUresult our_cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags,
                                     CUdriverProcAddressQueryResult *status) {
    FAIL_IF_ASKED("cuGetProcAddress");
    return cuGetProcAddress_v2(name, address, version, flags, status);
}
