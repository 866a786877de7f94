/* The functions that the library's header declares. */
#include "library.h"

#include <stdlib.h>
#include <string.h>

/* No release's options will be larger, so a larger size was never set. */
#define MAX_OPTIONS_BYTES 1024
/* What a size of 0 stands for. It stays the same when fields are appended. */
#define FIRST_OPTIONS_BYTES 32

/* The caller's header may be older or newer than this library. */
static int read_options(const fusile_options *given, fusile_options *options) {
    size_t size = given->size ? given->size : FIRST_OPTIONS_BYTES;
    if (size < offsetof(fusile_options, device) || size > MAX_OPTIONS_BYTES)
        return fail(NULL, "options->size must be sizeof(fusile_options), but it is %zu", size);
    for (size_t i = sizeof *options; i < size; i++)
        if (((const char *)given)[i]) return fail(NULL, "an option is set that is newer than this library");
    memcpy(options, given, size < sizeof *options ? size : sizeof *options);
    return 0;
}

void release_memory(handle *model, void (*release)(void *)) {
    struct Cell *cells = model->state.cells;
    for (int64_t i = 0; i < model->state.cell_count; i++) release(cells[i].memory);
    free(cells);
    release(model->state.workspace);
}

void PUBLIC(destroy)(handle *model) {
    if (!model) return;
    close_device(model);
    unmap_weights(model);
    free(model);
}

int PUBLIC(create)(handle **created, const fusile_options *given) {
    if (!created) return fail(NULL, "the place for the new handle is NULL");
    *created = NULL;
    fusile_options options = {0};
    if (given && read_options(given, &options)) return 1;
    handle *model = calloc(1, sizeof *model);
    if (!model) return fail(NULL, "out of memory: a handle needs %zu bytes", sizeof *model);
    model->state.services = &model->services;
    model->state.constants = model->constants;
    model->services.version = SERVICES_VERSION;
    if (check_features(model) || map_weights(model, options.weights_path) || open_device(model, &options)) {
        fail(NULL, "%s", model->state.error);
        PUBLIC(destroy)(model);
        return 1;
    }
    for (int i = 0; i < CONSTANT_COUNT; i++) model->constants[i] = model->weights + constant_offsets[i];
    *created = model;
    return 0;
}

static int find_shapes(handle *model, const fusile_tensor *inputs, const fusile_tensor *outputs) {
    if (!model) return fail(NULL, "the handle is NULL");
    if (INPUT_COUNT && !inputs) return fail(model, "the array of inputs is NULL");
    if (OUTPUT_COUNT && !outputs) return fail(model, "the array of outputs is NULL");
    model->state.output_mode = OUTPUTS_SHAPES_ONLY;
    return take_inputs(model, inputs) || fusile_run(&model->state, model->tensors, model->tensors + INPUT_COUNT);
}

int PUBLIC(output_shapes)(handle *model, const fusile_tensor *inputs, fusile_tensor *outputs) {
    if (find_shapes(model, inputs, outputs)) return 1;
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        void *data = outputs[i].data;
        outputs[i] = model->tensors[INPUT_COUNT + i];
        outputs[i].data = data;
    }
    return 0;
}

int PUBLIC(run)(handle *model, const fusile_tensor *inputs, fusile_tensor *outputs) {
    if (find_shapes(model, inputs, outputs) || take_outputs(model, outputs) || check_memory(model)) return 1;
    model->state.output_mode = OUTPUTS_GIVEN;
    if (call_program(model)) return 1;
    for (int i = 0; i < OUTPUT_COUNT; i++) /* A size that comes from data was only a bound so far. */
        for (int axis = 0; axis < outputs[i].rank; axis++) {
            int64_t size = model->tensors[INPUT_COUNT + i].shape[axis];
            if (outputs[i].shape[axis] != size) outputs[i].shape[axis] = size;
        }
    return 0;
}
