/* Calls the GPU library of `net()` as a CUDA program would. It is loaded into a process that has the stand-in. */
#include <cudaTypedefs.h>
#include <dlfcn.h>

#include "net.h"

#define CHECK(condition) \
    if (!(condition)) return __LINE__
#define FIND(name, version) \
    PFN_##name##_v##version our_##name; \
    CHECK(!find(#name, (void **)&our_##name, 12000, 0, NULL))

/* `host` has the three inputs and the two outputs. Gives 0, or the line that went wrong. */
int run_on_gpu(net_model *model, CUstream stream, CUcontext context, int64_t rows, void **host) {
    PFN_cuGetProcAddress_v12000 find;
    *(void **)&find = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    FIND(cuCtxSetCurrent, 4000);
    FIND(cuCtxGetCurrent, 4000);
    FIND(cuMemAlloc, 3020);
    FIND(cuMemFree, 3020);
    FIND(cuMemcpyAsync, 4000);
    FIND(cuStreamSynchronize, 2000);
    fusile_tensor all[5] = {
        {0, FUSILE_FLOAT32, 2, {rows, 16}}, {0, FUSILE_INT64, 1, {rows}}, {0, FUSILE_INT32, 1, {4}}};
    const size_t bytes[] = {rows * 64, rows * 8, 16, rows * 32, rows * 4};
    CHECK(!net_output_shapes(model, all, all + 3) && !our_cuCtxSetCurrent(context));
    for (int i = 0; i < 5; i++) {
        CHECK(!our_cuMemAlloc((CUdeviceptr *)&all[i].data, bytes[i]));
        CHECK(i >= 3 || !our_cuMemcpyAsync((CUdeviceptr)all[i].data, (CUdeviceptr)host[i], bytes[i], stream));
    }
    CUcontext after;
    CHECK(!our_cuCtxSetCurrent(NULL)); /* The library must find its own, and leave none behind. */
    int failed = net_run(model, all, all + 3);
    CHECK(!our_cuCtxGetCurrent(&after) && !after && !our_cuCtxSetCurrent(context));
    for (int i = 2; i < 5 && !failed; i++)
        CHECK(!our_cuMemcpyAsync((CUdeviceptr)host[i], (CUdeviceptr)all[i].data, bytes[i], stream));
    CHECK(!our_cuStreamSynchronize(stream));
    for (int i = 0; i < 5; i++) CHECK(!our_cuMemFree((CUdeviceptr)all[i].data));
    return -failed;
}
