/* One sequence on the exported model: its cache, and the call that extends it. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "net.h"
#include "net_facts.h"

struct generator {
    net_model *model;
    fusile_tensor cache;
    float *logits;
    int32_t cached;
    float temperature;
    int32_t top_k;
    float top_p;
    int64_t seed;
};

static void fail(const char *message) {
    fprintf(stderr, "error: %s\n", message);
    exit(EXIT_FAILURE);
}

/* It starts out greedy. With no thread count, it uses every core. */
static struct generator generator_create(int threads, int capacity) {
    struct generator generator = {.top_p = 1};
    if (net_create(&generator.model, &(fusile_options){.threads = threads})) fail(net_last_error(NULL));
    void *cache = calloc((size_t)LAYERS * 2 * KV_HEADS * capacity * HEAD_SIZE, CACHE_ELEMENT_BYTES);
    generator.cache = (fusile_tensor){cache, CACHE_DTYPE, 6, {LAYERS, 2, 1, KV_HEADS, capacity, HEAD_SIZE}};
    generator.logits = malloc(VOCABULARY * sizeof(float));
    if (!cache || !generator.logits) fail("out of memory");
    return generator;
}

/* Appends tokens, and gives the next one. */
static int32_t generator_step(struct generator *generator, int32_t *tokens, int32_t count) {
    int64_t next = 0;
    for (int32_t start = 0; start < count; start += CHUNK) {
        int32_t chunk = count - start < CHUNK ? count - start : CHUNK;
        fusile_tensor inputs[] = {
            [NET_INPUT_TOKENS] = {tokens + start, FUSILE_INT32, 1, {chunk}},
            [NET_INPUT_CACHED] = {&generator->cached, FUSILE_INT32, 1, {1}},
            [NET_INPUT_CACHE] = generator->cache,
            [NET_INPUT_TEMPERATURE] = {&generator->temperature, FUSILE_FLOAT32, 0, {0}},
            [NET_INPUT_TOP_K] = {&generator->top_k, FUSILE_INT32, 0, {0}},
            [NET_INPUT_TOP_P] = {&generator->top_p, FUSILE_FLOAT32, 0, {0}},
            [NET_INPUT_SEED] = {&generator->seed, FUSILE_INT64, 0, {0}},
        };
        fusile_tensor outputs[] = {
            [NET_OUTPUT_TOKEN] = {&next, FUSILE_INT64, 1, {1}},
            [NET_OUTPUT_LOGITS] = {generator->logits, FUSILE_FLOAT32, 2, {1, VOCABULARY}},
        };
        if (net_run(generator->model, inputs, outputs)) fail(net_last_error(generator->model));
        generator->cached += chunk;
    }
    return (int32_t)next;
}

static void generator_destroy(struct generator *generator) {
    net_destroy(generator->model);
    free(generator->cache.data);
    free(generator->logits);
}
