/* Times MiniLM's library. For each line "rows length seconds" it prints the time of every call in such a block. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "net.h"

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void check(int failed, const net_model *model) {
    if (failed) fprintf(stderr, "%s\n", net_last_error(model)), exit(1);
}

int main(int argc, char **argv) {
    net_model *model;
    check(net_create(&model, &(fusile_options){.threads = argc > 1 ? atoi(argv[1]) : 0}), NULL);
    long rows, length;
    double seconds;
    while (scanf("%ld %ld %lf", &rows, &length, &seconds) == 3) {
        fusile_tensor inputs[NET_INPUT_COUNT], output;
        for (int i = 0; i < NET_INPUT_COUNT; i++)
            inputs[i] = (fusile_tensor){calloc(rows * length, sizeof(int64_t)), FUSILE_INT64, 2, {rows, length}};
        for (long i = 0; i < rows * length; i++) {
            ((int64_t *)inputs[NET_INPUT_INPUT_IDS].data)[i] = i * 29;
            ((int64_t *)inputs[NET_INPUT_ATTENTION_MASK].data)[i] = 1;
        }
        check(net_output_shapes(model, inputs, &output), model);
        output.data = malloc(rows * length * output.shape[2] * sizeof(float));
        check(net_run(model, inputs, &output), model); /* Wakes the threads and warms the caches. */
        double end = now() + seconds;
        for (int calls = 0; calls < 3 || now() < end; calls++) {
            double start = now();
            check(net_run(model, inputs, &output), model);
            printf("%.9f ", now() - start);
        }
        puts(""), fflush(stdout);
        for (int i = 0; i < NET_INPUT_COUNT; i++) free(inputs[i].data);
        free(output.data);
    }
    net_destroy(model);
}
