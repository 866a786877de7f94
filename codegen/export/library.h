/* What the C files of an exported library share. `tables.py` writes "generated.h" and "tables.c" for each model. */
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "types.h"
#include "generated.h"

struct port {
    const char *title; /* As in "input 'x'". */
    int32_t dtype, rank, itemsize;
    bool is_written;
    uint64_t default_offset; /* Among the weights, or 0 if it has no default. */
    int64_t default_shape[8];
};

/* One bit of `cpuid` on x86-64, with the state that the system must save for it; or of `getauxval(leaf)` on aarch64. */
struct feature {
    const char *name;
    unsigned leaf, subleaf, word, bit, saved_state;
};

struct weights_header {
    char magic[8];
    uint64_t version, size;
    unsigned char fingerprint[32], unused[8];
};

/* The inputs, then the outputs. Every table has one more entry, of zeros. */
#define PORT_COUNT (INPUT_COUNT + OUTPUT_COUNT)
extern const struct port ports[];
extern const struct feature needed_features[];
extern const uint64_t constant_offsets[];
extern const char *const kernel_names[];
extern const struct weights_header expected_weights;
extern const char linked_weights[], ptx[];

typedef struct handle {
    struct CallState state;
    struct Services services;
    const char *weights; /* Where the device finds them. */
    const void *constants[CONSTANT_COUNT + 1];
    fusile_tensor tensors[PORT_COUNT + 1]; /* The arguments of the call under way. */
    uint64_t bytes[PORT_COUNT + 1];
    void *mapping;
    struct device *device;
} handle;

/* The host program, and the thread pool. */
int32_t fusile_run(struct CallState *state, const fusile_tensor *inputs, fusile_tensor *outputs);
void fusile_parallel_for(void *pool, void *task, void *closure, int64_t count);
void fusile_stop_pool(void *pool);

/* errors.c. Every int result below is 0 for success, or else what `fail` gave. */
int fail(handle *model, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* interface.c. It gives back what the program keeps between calls. */
void release_memory(handle *model, void (*release)(void *));

/* arguments.c */
int take_inputs(handle *model, const fusile_tensor *inputs);
int take_outputs(handle *model, const fusile_tensor *outputs);
int check_memory(handle *model);

/* features.c */
int check_features(handle *model);

/* weights.c */
int map_weights(handle *model, const char *path);
void unmap_weights(handle *model);

/* cpu.c or cuda.c. A device can be closed however far opening it got. */
int open_device(handle *model, const fusile_options *options);
int call_program(handle *model);
void close_device(handle *model);
