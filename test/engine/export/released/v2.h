/* The interface of a model that Fusile compiled for x86-64. */
#ifndef FUSILE_MODEL_v2_H
#define FUSILE_MODEL_v2_H

#include <stddef.h>
#include <stdint.h>

#ifndef FUSILE_TYPES_DEFINED
#define FUSILE_TYPES_DEFINED

/* The element types, with ONNX's numbers. A bool is one byte, 0 or 1. */
enum {
    FUSILE_FLOAT32 = 1, FUSILE_UINT8 = 2, FUSILE_INT8 = 3, FUSILE_UINT16 = 4, FUSILE_INT16 = 5, FUSILE_INT32 = 6,
    FUSILE_INT64 = 7, FUSILE_BOOL = 9, FUSILE_FLOAT16 = 10, FUSILE_FLOAT64 = 11, FUSILE_UINT32 = 12,
    FUSILE_UINT64 = 13, FUSILE_BFLOAT16 = 16
};

/* Dense and row-major, in the memory of the library's device. `data` may be NULL if there are no elements. */
typedef struct {
    void *data;
    int32_t dtype;
    int32_t rank;
    int64_t shape[8];
} fusile_tensor;

/* Zero is the default for every field. */
typedef struct {
    size_t size;              /* sizeof(fusile_options), so that later releases can append fields. */
    int32_t threads;          /* For a CPU. By default, the cores that the calling thread may use. */
    int32_t device;           /* For a GPU: its index. */
    void *stream;             /* For a GPU: a CUstream of its primary context, which must outlive the handle. */
    const char *weights_path; /* For weights in a file of their own. By default it is beside the library. */
} fusile_options;

#endif

/* The tensors' positions. Each one's data is aligned as its elements are. */
#define V2_INPUT_COUNT 3
#define V2_INPUT_X 0 /* x: int64[n] */
#define V2_INPUT_K 1 /* k: int64[] */
#define V2_INPUT_CALLS 2 /* calls: int32[1]; updated in place */

#define V2_OUTPUT_COUNT 3
#define V2_OUTPUT_OUTPUT0 0 /* output0: int64[size5] */
#define V2_OUTPUT_OUTPUT1 1 /* output1: int64[size11] */
#define V2_OUTPUT_OUTPUT2 2 /* output2: int64[iteration9] */

#ifdef __cplusplus
extern "C" {
#endif

/* A handle serves one thread at a time. Every int result is 0 for success. */
typedef struct v2_model v2_model;

/* `options` may be NULL. The weights are in the library. */
int v2_create(v2_model **model, const fusile_options *options);

/* Fills in each output's dtype, rank and shape. It reads no input's data, and leaves each output's `data` alone. */
int v2_output_shapes(v2_model *model, const fusile_tensor *inputs, fusile_tensor *outputs);

/* The outputs must be as v2_output_shapes describes them for these inputs, with memory of the caller's.
 * Where a size depends on the data, that gave a bound, and this writes the real size: so ask again before each run.
 * No output or buffer may overlap another tensor. It returns when the work is done. */
int v2_run(v2_model *model, const fusile_tensor *inputs, fusile_tensor *outputs);

/* Why the handle's last failed call failed. With NULL: why this thread's v2_create failed. */
const char *v2_last_error(const v2_model *model);

/* Frees all that the handle holds, and ends its threads. It takes NULL too. */
void v2_destroy(v2_model *model);

/* The inputs, outputs, kernels and target, as JSON. */
extern const char v2_description[];

#ifdef __cplusplus
}
#endif

#endif
