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
