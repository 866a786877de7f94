/* The checks that a caller in C needs and a NumPy array does not. The host program checks dtypes, ranks and shapes. */
#include "library.h"

#include <inttypes.h>

/* An axis of size 0 does not excuse the others, since the program multiplies them too. */
static int measure(handle *model, int position) {
    const fusile_tensor *tensor = &model->tensors[position];
    const char *title = ports[position].title;
    uint64_t bytes = ports[position].itemsize;
    bool is_empty = false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t size = tensor->shape[axis];
        if (size < 0) return fail(model, "axis %d of %s has the negative size %" PRId64, axis, title, size);
        is_empty |= size == 0;
        if (size && (__builtin_mul_overflow(bytes, (uint64_t)size, &bytes) || bytes > MAX_TENSOR_BYTES))
            return fail(model, "the sizes of %s overflow: it is too large to address", title);
    }
    model->bytes[position] = is_empty ? 0 : bytes;
    return 0;
}

static fusile_tensor default_of(const handle *model, const struct port *port) {
    fusile_tensor tensor = {(void *)(model->weights + port->default_offset), port->dtype, port->rank, {0}};
    for (int axis = 0; axis < port->rank; axis++) tensor.shape[axis] = port->default_shape[axis];
    return tensor;
}

int take_inputs(handle *model, const fusile_tensor *inputs) {
    for (int i = 0; i < INPUT_COUNT; i++) {
        bool is_left_out = ports[i].default_offset && !inputs[i].dtype && !inputs[i].data;
        model->tensors[i] = is_left_out ? default_of(model, &ports[i]) : inputs[i];
        if (model->tensors[i].rank == ports[i].rank && measure(model, i)) return 1;
    }
    return 0;
}

/* A descriptor is all that says how much memory the caller has allocated, so it must fit these inputs. */
int take_outputs(handle *model, const fusile_tensor *outputs) {
    static const char advice[] = "call " PREFIX "_output_shapes for these inputs first";
    for (int i = INPUT_COUNT; i < PORT_COUNT; i++) {
        const fusile_tensor *given = &outputs[i - INPUT_COUNT];
        fusile_tensor *needed = &model->tensors[i];
        if (given->dtype != needed->dtype || given->rank != needed->rank)
            return fail(model, "%s must have dtype %d and rank %d, but it has dtype %d and rank %d; %s", ports[i].title,
                        needed->dtype, needed->rank, given->dtype, given->rank, advice);
        for (int axis = 0; axis < needed->rank; axis++)
            if (given->shape[axis] != needed->shape[axis])
                return fail(model, "axis %d of %s must have size %" PRId64 ", but it has size %" PRId64 "; %s", axis,
                            ports[i].title, needed->shape[axis], given->shape[axis], advice);
        needed->data = given->data;
        if (measure(model, i)) return 1;
    }
    return 0;
}

static bool overlap(const handle *model, int a, int b) {
    uintptr_t first = (uintptr_t)model->tensors[a].data, second = (uintptr_t)model->tensors[b].data;
    return model->bytes[a] && model->bytes[b] && (first - second < model->bytes[b] || second - first < model->bytes[a]);
}

int check_memory(handle *model) {
    for (int i = 0; i < PORT_COUNT; i++) {
        const void *data = model->tensors[i].data;
        int alignment = IS_GPU ? GPU_ALIGNMENT : ports[i].itemsize;
        if (!model->bytes[i]) continue;
        if (!data) return fail(model, "the data of %s is NULL", ports[i].title);
        if ((uintptr_t)data % alignment)
            return fail(model, "the data of %s must be aligned to %d bytes, but it is at %p", ports[i].title, alignment,
                        data);
    }
    for (int i = 0; i < PORT_COUNT; i++)
        for (int other = 0; ports[i].is_written && other < PORT_COUNT; other++)
            if (other != i && overlap(model, i, other))
                return fail(model, "%s is written, so it must not share memory with %s", ports[i].title,
                            ports[other].title);
    return 0;
}
