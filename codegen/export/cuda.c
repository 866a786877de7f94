/* An NVIDIA GPU as a device. The driver is found at run time, so building the library needs nothing of CUDA's. */
#include "library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The driver's functions, with the types that they have in CUDA 12.0. */
#define CUDA_VERSION 12000
#define DRIVER_FUNCTIONS(X) \
    X(Init, unsigned flags) \
    X(GetErrorString, int code, const char **text) \
    X(DeviceGet, int *device, int index) \
    X(DeviceGetAttribute, int *value, int which, int device) \
    X(DevicePrimaryCtxRetain, void **context, int device) \
    X(DevicePrimaryCtxRelease, int device) \
    X(CtxPushCurrent, void *context) \
    X(CtxPopCurrent, void **context) \
    X(CtxSynchronize, void) \
    X(MemAlloc, void **address, size_t bytes) \
    X(MemFree, void *address) \
    X(MemcpyAsync, void *to, const void *from, size_t bytes, void *stream) \
    X(MemcpyDtoHAsync, void *to, const void *from, size_t bytes, void *stream) \
    X(MemsetD8Async, void *to, unsigned char byte, size_t bytes, void *stream) \
    X(StreamSynchronize, void *stream) \
    X(ModuleLoadDataEx, void **module, const void *ptx, unsigned count, int *keys, void **values) \
    X(ModuleUnload, void *module) \
    X(ModuleGetFunction, void **function, void *module, const char *name) \
    X(FuncGetAttribute, int *value, int which, void *function) \
    X(FuncSetAttribute, void *function, int which, int value) \
    X(LaunchKernel, void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned shared, \
      void *stream, void **parameters, void **extra) \
    X(TensorMapEncodeTiled, void *map, int type, unsigned rank, void *address, const uint64_t *sizes, \
      const uint64_t *strides, const unsigned *box, const unsigned *steps, int, int, int, int)

enum { DEVICE_CAPABILITY_MAJOR = 75, DEVICE_CAPABILITY_MINOR = 76, DEVICE_MAX_SHARED_BYTES = 97 };
enum { FUNCTION_STATIC_SHARED_BYTES = 1, FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8 };
enum { JIT_ERROR_LOG = 5, JIT_ERROR_LOG_BYTES = 6 };
enum { STATUS_BYTES = 16 };

#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
static struct { DRIVER_FUNCTIONS(DECLARE) } cu;
static char why_no_driver[512];

struct device {
    int number;
    void *context, *module, *weights;
    void *functions[KERNEL_COUNT + 1];
    bool status_is_zero;
};

/* It is never unloaded: the driver has threads of its own. */
static void load_driver(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*find)(const char *, void **, int, uint64_t, int *) = driver ? dlsym(driver, "cuGetProcAddress_v2") : NULL;
    if (!find) {
        snprintf(why_no_driver, sizeof why_no_driver, "%s", dlerror());
        return;
    }
#define FIND(name, ...) \
    if (find("cu" #name, (void **)&cu.name, CUDA_VERSION, 0, NULL) || !cu.name) \
        strcpy(why_no_driver, "libcuda.so.1 lacks cu" #name);
    DRIVER_FUNCTIONS(FIND)
}

static int checked(handle *model, const char *what, int code) {
    const char *text = NULL;
    if (!code) return 0;
    cu.GetErrorString(code, &text);
    return fail(model, "%s: CUDA error %d: %s", what, code, text ? text : "unknown");
}

#define CALL(name, ...) checked(model, "cu" #name " failed", cu.name(__VA_ARGS__))

static void *allocate(size_t alignment, size_t bytes) {
    void *address;
    (void)alignment; /* The driver's is larger. */
    return cu.MemAlloc(&address, bytes ? bytes : 1) ? NULL : address;
}

static void release(void *address) {
    if (!address) return;
    cu.CtxSynchronize(); /* Kernels may still be using it. */
    cu.MemFree(address);
}

static int check_capability(handle *model) {
    int major, minor, number = model->device->number;
    if (CALL(DeviceGetAttribute, &major, DEVICE_CAPABILITY_MAJOR, number) ||
        CALL(DeviceGetAttribute, &minor, DEVICE_CAPABILITY_MINOR, number))
        return 1;
    int found = 10 * major + minor;
    if (found == CAPABILITY || (found > CAPABILITY && RUNS_ON_LATER_GPUS)) return 0;
    return fail(model, "this GPU is sm_%d, but the library was compiled for %s; compile it again with --target sm_%d",
                found, TARGET, found);
}

static int load_kernels(handle *model) {
    struct device *gpu = model->device;
    char log[1024] = "";
    int keys[] = {JIT_ERROR_LOG, JIT_ERROR_LOG_BYTES}, shared_bytes, static_bytes;
    void *values[] = {log, (void *)sizeof log};
    if (!KERNEL_COUNT) return 0;
    int code = cu.ModuleLoadDataEx(&gpu->module, ptx, 2, keys, values);
    if (checked(model, *log ? log : "the driver cannot load the kernels", code) ||
        CALL(DeviceGetAttribute, &shared_bytes, DEVICE_MAX_SHARED_BYTES, gpu->number))
        return 1;
    for (int i = 0; i < KERNEL_COUNT; i++)
        if (CALL(ModuleGetFunction, &gpu->functions[i], gpu->module, kernel_names[i]) ||
            CALL(FuncGetAttribute, &static_bytes, FUNCTION_STATIC_SHARED_BYTES, gpu->functions[i]) ||
            CALL(FuncSetAttribute, gpu->functions[i], FUNCTION_MAX_DYNAMIC_SHARED_BYTES, shared_bytes - static_bytes))
            return 1;
    return 0;
}

static int upload_weights(handle *model) {
    struct device *gpu = model->device;
    if (checked(model, "cannot allocate the weights on the GPU", cu.MemAlloc(&gpu->weights, expected_weights.size)) ||
        CALL(MemcpyAsync, gpu->weights, model->weights, expected_weights.size, model->state.stream) ||
        CALL(StreamSynchronize, model->state.stream))
        return 1;
    model->weights = gpu->weights;
    return 0;
}

/* The calling thread gets its own context back afterwards. */
static int in_context(handle *model, int (*work)(handle *)) {
    void *ours;
    if (CALL(CtxPushCurrent, model->device->context)) return 1;
    int failed = work(model);
    cu.CtxPopCurrent(&ours);
    return failed;
}

static int prepare(handle *model) {
    return upload_weights(model) || load_kernels(model) || CALL(MemAlloc, &model->state.device_status, STATUS_BYTES);
}

int open_device(handle *model, const fusile_options *options) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    if (*why_no_driver)
        return fail(model, "this library needs NVIDIA's driver for CUDA 12.1 or later: %s", why_no_driver);
    struct device *gpu = model->device = calloc(1, sizeof *gpu);
    if (!gpu) return fail(model, "out of memory: a handle needs %zu more bytes", sizeof *gpu);
    model->services.threads = GPU_SCRATCH_THREADS;
    model->services.allocate = allocate;
    model->services.release = release;
    model->services.launch = cu.LaunchKernel;
    model->services.copy_to_host = cu.MemcpyDtoHAsync;
    model->services.synchronize = cu.StreamSynchronize;
    model->services.copy_on_device = cu.MemcpyAsync;
    model->services.encode_tensor_map = cu.TensorMapEncodeTiled;
    model->state.functions = gpu->functions;
    model->state.stream = options->stream;
    if (CALL(Init, 0)) return 1;
    if (cu.DeviceGet(&gpu->number, options->device)) return fail(model, "there is no GPU %d", options->device);
    return check_capability(model) || CALL(DevicePrimaryCtxRetain, &gpu->context, gpu->number) ||
           in_context(model, prepare);
}

static int enqueue(handle *model) {
    struct CallState *state = &model->state;
    if (!model->device->status_is_zero && CALL(MemsetD8Async, state->device_status, 0, STATUS_BYTES, state->stream))
        return 1;
    int failed = fusile_run(state, model->tensors, model->tensors + INPUT_COUNT);
    model->device->status_is_zero = !failed;
    if (!failed || !state->driver_error) return failed;
    char what[sizeof state->error];
    return checked(model, strcpy(what, state->error), state->driver_error);
}

int call_program(handle *model) {
    return in_context(model, enqueue);
}

static int release_all(handle *model) {
    release_memory(model, release);
    release(model->state.device_status);
    release(model->device->weights);
    return model->device->module && cu.ModuleUnload(model->device->module);
}

void close_device(handle *model) {
    if (model->device && model->device->context) {
        in_context(model, release_all);
        cu.DevicePrimaryCtxRelease(model->device->number);
    }
    free(model->device);
}
