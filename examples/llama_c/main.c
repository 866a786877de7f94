/* Generates text from the exported model. It needs neither Python nor Fusile. */
#define _POSIX_C_SOURCE 200809L
#include <time.h>
#include <unistd.h>

#include "step.h"

static const int32_t end_tokens[] = {END_TOKENS};
static const uint32_t piece_starts[VOCABULARY + 1] = {PIECE_STARTS};
static const unsigned char piece_bytes[] = {PIECE_BYTES};

static void usage(void) {
    fputs("usage: generate [-n MAX_TOKENS] [-t TEMPERATURE] [-s SEED] [-j THREADS] TOKEN...\n", stderr);
    exit(2);
}

static double number(const char *text) {
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= 0 && value <= INT32_MAX)) usage();
    return value;
}

static int32_t integer(const char *text) {
    if (number(text) != (int32_t)number(text)) usage();
    return (int32_t)number(text);
}

static int is_end(int32_t token) {
    for (const int32_t *end = end_tokens; *end >= 0; end++)
        if (*end == token) return 1;
    return 0;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    int32_t max_tokens = 256, seed = 0, threads = 0;
    float temperature = 0;
    for (int flag; (flag = getopt(argc, argv, "n:t:s:j:")) != -1;) {
        if (flag == 'n') max_tokens = integer(optarg);
        else if (flag == 't') temperature = number(optarg);
        else if (flag == 's') seed = integer(optarg);
        else if (flag == 'j') threads = integer(optarg);
        else usage();
    }
    int32_t length = argc - optind;
    if (length == 0 || max_tokens == 0) usage();
    if (length > CONTEXT_LENGTH) fail("the prompt is longer than the model's context length");
    int32_t prompt[length];
    for (int32_t i = 0; i < length; i++) prompt[i] = integer(argv[optind + i]);

    int32_t capacity = max_tokens < CONTEXT_LENGTH - length ? length + max_tokens : CONTEXT_LENGTH;
    struct generator generator = generator_create(threads, capacity);
    generator.temperature = temperature;
    generator.seed = seed;

    double began = now();
    int32_t token = generator_step(&generator, prompt, length), decoded = 0;
    double prefilled = now();
    while (!is_end(token)) {
        fwrite(piece_bytes + piece_starts[token], 1, piece_starts[token + 1] - piece_starts[token], stdout);
        fflush(stdout);
        if (decoded + 1 == max_tokens) break;
        token = generator_step(&generator, &token, 1); /* The model refuses if the cache is full. */
        decoded++;
    }
    puts("");
    fflush(stdout);
    fprintf(stderr, "prompt: %d tokens, %.1f tokens/s\n", length, length / (prefilled - began));
    if (decoded) fprintf(stderr, "decoding: %d tokens, %.1f tokens/s\n", decoded, decoded / (now() - prefilled));
    generator_destroy(&generator);
    return EXIT_SUCCESS;
}
