/* Runs any libnet.so once. Tensors come on standard input and go to standard output: a descriptor, then the data. */
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

static size_t bytes_of(const fusile_tensor *tensor) {
    static const size_t itemsizes[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8, 0, 0, 2};
    size_t bytes = itemsizes[tensor->dtype];
    for (int axis = 0; axis < tensor->rank; axis++) bytes *= tensor->shape[axis];
    return bytes;
}

static int report(const net_model *model) {
    fputs(net_last_error(model), stderr);
    return 1;
}

int main(int argc, char **argv) {
    fusile_tensor inputs[NET_INPUT_COUNT], outputs[NET_OUTPUT_COUNT];
    fusile_options options = {.size = sizeof options, .threads = 2, .weights_path = argc > 1 ? argv[1] : NULL};
    net_model *model;
    if (net_create(&model, &options)) return report(NULL);
    for (fusile_tensor *x = inputs; x < inputs + NET_INPUT_COUNT; x++) {
        if (fread(x, sizeof *x, 1, stdin) != 1) return 2;
        if (fread(x->data = malloc(bytes_of(x)), 1, bytes_of(x), stdin) != bytes_of(x)) return 2;
    }
    if (net_output_shapes(model, inputs, outputs)) return report(model);
    for (int i = 0; i < NET_OUTPUT_COUNT; i++) outputs[i].data = malloc(bytes_of(&outputs[i]));
    if (net_run(model, inputs, outputs)) return report(model);
    for (fusile_tensor *y = outputs; y < outputs + NET_OUTPUT_COUNT; y++) {
        fwrite(y, sizeof *y, 1, stdout);
        fwrite(y->data, 1, bytes_of(y), stdout);
        free(y->data);
    }
    for (int i = 0; i < NET_INPUT_COUNT; i++) free(inputs[i].data);
    net_destroy(model);
    return 0;
}
