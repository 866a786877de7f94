/* What a C program may do with the library of `net()`. The arguments name scenarios. Status 0 is success. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "net.h"

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)
#define FAILS(call, handle, text) \
    if (!(call) || !strstr(net_last_error(handle), text)) \
    fprintf(stderr, "line %d: wanted \"%s\", got \"%s\"\n", __LINE__, text, net_last_error(handle)), exit(1)

enum { ROWS = 600, X = NET_INPUT_X, IDS = NET_INPUT_IDS, CALLS = NET_INPUT_CALLS };

struct call {
    float x[ROWS * 16], y[ROWS * 8];
    int64_t ids[ROWS];
    int32_t calls[4], picked[ROWS];
    fusile_tensor in[NET_INPUT_COUNT], out[NET_OUTPUT_COUNT];
};
static struct call expected; /* From one thread. A row's result does not depend on the other rows. */

static void prepare(struct call *c, net_model *model, int rows) {
    memset(c, 0, sizeof *c);
    for (int i = 0; i < rows * 16; i++) c->x[i] = (i % 37 - 18) / 40.f;
    for (int i = 0; i < rows; i++) c->ids[i] = i % 10;
    c->in[X] = (fusile_tensor){c->x, FUSILE_FLOAT32, 2, {rows, 16}};
    c->in[IDS] = (fusile_tensor){c->ids, FUSILE_INT64, 1, {rows}};
    c->in[CALLS] = (fusile_tensor){c->calls, FUSILE_INT32, 1, {4}};
    c->out[0].data = c->y, c->out[1].data = c->picked;
    CHECK(!net_output_shapes(model, c->in, c->out) && c->calls[0] == 0);
}

static void run_and_compare(net_model *model, int rows) {
    struct call c;
    prepare(&c, model, rows);
    CHECK(!net_run(model, c.in, c.out) && c.calls[3] == 1);
    for (int i = 0; i < rows; i++) CHECK(c.picked[i] == i % 10 * (i % 10));
    for (int i = 0; i < rows * 8; i++) CHECK(c.y[i] - expected.y[i] < 1e-4 && expected.y[i] - c.y[i] < 1e-4);
}

static net_model *create(int threads) {
    net_model *model;
    CHECK(!net_create(&model, &(fusile_options){.size = sizeof(fusile_options), .threads = threads}));
    return model;
}

/* The kernel may list a thread for a moment after it has been joined. */
static int has_threads(int wanted) {
    for (int attempt = 0; attempt < 1000; attempt++, usleep(5000)) {
        DIR *tasks = opendir("/proc/self/task");
        int count = -2;
        while (readdir(tasks)) count++;
        closedir(tasks);
        if (count == wanted) return 1;
    }
    return 0;
}

static void bad_options(void) {
    net_model *model = NULL;
    struct { fusile_options known; int64_t newer; } later = {{.size = sizeof later}, 0};
    FAILS(net_create(NULL, NULL), NULL, "is NULL");
    FAILS(net_create(&model, &(fusile_options){.threads = -1}), NULL, "from 0 to 1024, but it is -1");
    FAILS(net_create(&model, &(fusile_options){.size = 3}), NULL, "must be sizeof(fusile_options)");
    FAILS(net_create(&model, &(fusile_options){.device = 1}), NULL, "are for a GPU");
    FAILS(net_create(&model, &(fusile_options){.weights_path = "w"}), NULL, "holds its own weights");
    CHECK(!model && !net_create(&model, &later.known));
    net_destroy(model);
    later.newer = 1;
    FAILS(net_create(&model, &later.known), NULL, "newer than this library");
    CHECK(!model && !net_create(&model, &(fusile_options){.size = offsetof(fusile_options, device), .device = 1}));
    net_destroy(model);
    net_destroy(NULL);
}

static void bad_arguments(void) {
    net_model *model = create(2);
    struct call c;
#define REFUSED(change, text) \
    prepare(&c, model, 5), change; \
    FAILS(net_run(model, c.in, c.out), model, text); \
    run_and_compare(model, 5)
    REFUSED(c.in[X].data = NULL, "the data of input 'x' is NULL");
    REFUSED(c.out[1].data = NULL, "the data of output 'output1' is NULL");
    REFUSED(c.in[X].dtype = FUSILE_FLOAT64, "input 'x' must be float32, but it is float64");
    REFUSED(c.in[X].dtype = -7, "an unknown type");
    REFUSED(c.in[X].rank = 1000000, "but it has rank 1000000");
    REFUSED(c.in[X].rank = -1, "but it has rank -1");
    REFUSED(c.in[X].shape[1] = 15, "its axis 1 has size 15");
    REFUSED(c.in[X].shape[0] = -5, "negative size -5");
    REFUSED(c.in[X].shape[0] = INT64_MAX, "overflow");
    REFUSED(c.in[X].shape[0] = 1LL << 58, "overflow");
    REFUSED(c.in[X].data = (char *)c.x + 2, "aligned to 4 bytes");
    REFUSED(c.out[0].shape[0] = 4, "must have size 5, but it has size 4");
    REFUSED(c.out[0].dtype = 0, "call net_output_shapes");
    REFUSED(c.out[0].data = c.x + 79, "must not share memory with input 'x'");
    REFUSED(c.out[1].data = c.y + 39, "must not share memory with output 'output1'");
    REFUSED(c.in[CALLS].data = c.ids, "input 'calls' is written");
    REFUSED(c.ids[3] = 10, "index 10 is out of range");
    FAILS(net_run(NULL, c.in, c.out), NULL, "the handle is NULL");
    FAILS(net_run(model, NULL, c.out), model, "inputs is NULL");
    FAILS(net_output_shapes(model, c.in, NULL), model, "outputs is NULL");

    prepare(&c, model, 5), c.out[0].data = c.x + 80; /* Next to it, not in it. */
    CHECK(!net_run(model, c.in, c.out));
    prepare(&c, model, 0), c.in[X].data = c.out[0].data = NULL;
    CHECK(!net_run(model, c.in, c.out) && c.out[0].shape[0] == 0 && c.out[0].shape[1] == 8);
    net_destroy(model);
}

static void no_memory(void) {
    const int64_t rows = 1 << 20;
    net_model *model = create(1), *other;
    struct call c;
    struct rlimit before, none;
    prepare(&c, model, 1);
    c.in[X].shape[0] = c.out[0].shape[0] = rows;
    CHECK((c.in[X].data = calloc(rows, 64)) && (c.out[0].data = calloc(rows, 32)));
    CHECK(!getrlimit(RLIMIT_AS, &before));
    none = before, none.rlim_cur = 0;
    CHECK(!setrlimit(RLIMIT_AS, &none));
    FAILS(net_run(model, c.in, c.out), model, "out of memory: the workspace needs");
    for (int made = 0; !net_create(&other, NULL); made++) CHECK(made < 100000);
    CHECK(!other && strstr(net_last_error(NULL), "out of memory"));
    CHECK(!setrlimit(RLIMIT_AS, &before));
    run_and_compare(model, ROWS);
}

static void *use_a_handle(void *number) {
    net_model *model;
    char text[32];
    CHECK(!*net_last_error(NULL) && net_create(&model, &(fusile_options){.threads = -1 - (intptr_t)number}));
    model = create(1 + (intptr_t)number % 3);
    for (int i = 0; i < 10; i++) run_and_compare(model, ((intptr_t)number * 131 + i * 97) % ROWS);
    net_destroy(model);
    sprintf(text, "it is -%d", 1 + (int)(intptr_t)number);
    CHECK(strstr(net_last_error(NULL), text));
    return NULL;
}

static void threads(void) {
    pthread_t all[8];
    for (intptr_t i = 0; i < 8; i++) CHECK(!pthread_create(&all[i], NULL, use_a_handle, (void *)i));
    for (int i = 0; i < 8; i++) pthread_join(all[i], NULL);
    CHECK(has_threads(1));
}

static void forked(void) {
    net_model *used = create(3), *unused = create(2);
    int status;
    run_and_compare(used, ROWS), run_and_compare(unused, ROWS);
    CHECK(has_threads(4));
    if (!fork()) {
        run_and_compare(used, ROWS);
        CHECK(has_threads(3));
        net_destroy(used), net_destroy(unused);
        exit(!has_threads(1));
    }
    CHECK(wait(&status) > 0 && status == 0);
    run_and_compare(used, ROWS);
    net_destroy(used), net_destroy(unused);
}

/* libother.so doubles its input. It was exported with the same prefix, so nothing but scope keeps the two apart. */
static void two_libraries_and_dlclose(void) {
    static float x[1 << 17], y[1 << 17];
    net_model *model = create(2), *other;
    int (*create_other)(net_model **, const fusile_options *);
    int (*run_other)(net_model *, const fusile_tensor *, fusile_tensor *);
    void (*destroy_other)(net_model *);
    for (int round = 1; round <= 3; round++) {
        fusile_tensor in = {x, FUSILE_FLOAT32, 1, {1 << 17}}, out = {y, FUSILE_FLOAT32, 1, {1 << 17}};
        void *library = dlopen("./libother.so", RTLD_NOW | RTLD_GLOBAL);
        CHECK(library);
        *(void **)&create_other = dlsym(library, "net_create");
        *(void **)&run_other = dlsym(library, "net_run");
        *(void **)&destroy_other = dlsym(library, "net_destroy");
        x[100000] = round;
        CHECK(create_other(&other, &(fusile_options){.threads = -1}));
        CHECK(!create_other(&other, &(fusile_options){.threads = 3}));
        CHECK(!run_other(other, &in, &out) && y[100000] == 2 * round);
        run_and_compare(model, ROWS);
        CHECK(has_threads(4));
        destroy_other(other);
        CHECK(!dlclose(library) && !dlopen("./libother.so", RTLD_NOW | RTLD_NOLOAD) && has_threads(2));
    }
    net_destroy(model);
    int status;
    if (!fork()) exit(0); /* No handler of the unloaded library is left to run. */
    CHECK(wait(&status) > 0 && status == 0);
}

#define SCENARIO(name) {#name, name}
static const struct { const char *name; void (*run)(void); } scenarios[] = {
    SCENARIO(bad_options), SCENARIO(bad_arguments), SCENARIO(no_memory),
    SCENARIO(threads), SCENARIO(forked), SCENARIO(two_libraries_and_dlclose),
};

int main(int argc, char **argv) {
    net_model *model = create(1);
    prepare(&expected, model, ROWS);
    CHECK(!net_run(model, expected.in, expected.out));
    net_destroy(model);
    for (int i = 1; i < argc; i++)
        for (size_t n = 0; n < sizeof scenarios / sizeof *scenarios; n++)
            if (!strcmp(argv[i], scenarios[n].name)) scenarios[n].run(), puts(argv[i]), fflush(stdout);
    return 0;
}
