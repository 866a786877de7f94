/* The CPU as a device. Each handle has a thread pool, whose workers start with its first parallel kernel. */
#include "library.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct device {
    _Alignas(ALIGNMENT) struct Pool pool;
    unsigned forks; /* When the pool was made. */
};

static unsigned forks; /* Between the process that loaded the library and this one. */

static void count_fork(void) {
    forks++;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, count_fork); /* `dlclose` takes it back. */
}

/* A forked child has none of its parent's workers, so it gets a fresh pool too. */
static void reset_pool(handle *model) {
    memset(model->device, 0, sizeof *model->device);
    model->device->pool.threads = model->services.threads;
    model->device->forks = forks;
}

static long usable_cores(void) {
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
    return cores < 1 ? 1 : cores > MAX_THREADS ? MAX_THREADS : cores;
}

int open_device(handle *model, const fusile_options *options) {
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return fail(model, "options->threads must be from 0 to %d, but it is %d", MAX_THREADS, options->threads);
    if (options->device || options->stream)
        return fail(model, "options->device and options->stream are for a GPU, but this library is for a CPU");
    model->device = aligned_alloc(ALIGNMENT, sizeof *model->device);
    if (!model->device) return fail(model, "out of memory: the thread pool needs %zu bytes", sizeof *model->device);
    model->services.threads = options->threads ? options->threads : usable_cores();
    model->services.pool = &model->device->pool;
    model->services.parallel_for = fusile_parallel_for;
    model->services.allocate = aligned_alloc;
    model->services.release = free;
    reset_pool(model);
    return 0;
}

int call_program(handle *model) {
    if (model->device->forks != forks) reset_pool(model);
    return fusile_run(&model->state, model->tensors, model->tensors + INPUT_COUNT);
}

void close_device(handle *model) {
    if (model->device && model->device->forks == forks) fusile_stop_pool(&model->device->pool);
    free(model->device);
    release_memory(model, free);
}
