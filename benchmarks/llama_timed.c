/* Times greedy generation, by an exported library or, with -DLLAMA_CPP, by llama.cpp.

     llama_timed FILE THREADS FLASH_ATTENTION COUNT TOKEN...

   For each line that it reads, it takes the prompt, decodes COUNT tokens, and prints the seconds of both. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#ifdef LLAMA_CPP
#include "llama.h"

static struct llama_context *context;
static int vocabulary;

static void quietly(enum ggml_log_level level, const char *text, void *unused) {
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

static void start(const char *file, int threads, int flash_attention, int capacity) {
    llama_log_set(quietly, NULL);
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(file, llama_model_default_params());
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = capacity, settings.n_threads = settings.n_threads_batch = threads;
    settings.flash_attn_type = flash_attention, settings.no_perf = true;
    if (!model || !(context = llama_init_from_model(model, settings))) exit(1);
    vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
}

/* Only the last token of such a batch gets logits. */
static int32_t next_token(int32_t *tokens, int32_t count, int32_t cached) {
    if (!cached) llama_memory_clear(llama_get_memory(context), false);
    if (llama_decode(context, llama_batch_get_one(tokens, count))) exit(1);
    const float *logits = llama_get_logits_ith(context, -1);
    int32_t best = 0;
    float highest = logits[0];
    for (int32_t token = 1; token < vocabulary; token++)
        if (__builtin_expect(logits[token] > highest, 0)) highest = logits[best = token];
    return best;
}
#else
#include "step.h"

static struct generator generator;

static void start(const char *file, int threads, int flash_attention, int capacity) {
    generator = generator_create(threads, capacity);
}

static int32_t next_token(int32_t *tokens, int32_t count, int32_t cached) {
    generator.cached = cached;
    return generator_step(&generator, tokens, count);
}
#endif

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    int count = atoi(argv[4]), length = argc - 5;
    int32_t prompt[length];
    for (int i = 0; i < length; i++) prompt[i] = atoi(argv[5 + i]);
    start(argv[1], atoi(argv[2]), atoi(argv[3]), length + count);
    while (getchar() == '\n') {
        double began = now();
        int32_t token = next_token(prompt, length, 0);
        double prefilled = now();
        for (int i = 0; i < count; i++) token = next_token(&token, 1, length + i);
        printf("%.9f %.9f\n", prefilled - began, now() - prefilled), fflush(stdout);
    }
}
