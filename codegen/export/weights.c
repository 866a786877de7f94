/* The weights: linked into the library, or mapped from a file. `base/exported.py` has their format. */
#include "library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef WEIGHTS_FILE
static char beside_library[PATH_MAX + 1 + sizeof WEIGHTS_FILE];

/* On loading, since the library's path may be relative, and the process may change its directory later. */
__attribute__((constructor)) static void find_weights(void) {
    Dl_info library;
    bool is_found = dladdr(beside_library, &library) && realpath(library.dli_fname, beside_library);
    strcpy(is_found ? strrchr(beside_library, '/') + 1 : beside_library, WEIGHTS_FILE);
    if (!is_found || access(beside_library, F_OK) == 0) return;
    /* The library may be a link into a store of files, with a link to its weights beside it. */
    char folder[PATH_MAX], beside_link[sizeof beside_library];
    snprintf(folder, sizeof folder, "%s", library.dli_fname);
    if (realpath(dirname(folder), beside_link) && access(strcat(beside_link, "/" WEIGHTS_FILE), F_OK) == 0)
        strcpy(beside_library, beside_link);
}

static int map_file(handle *model, int file, const char *path) {
    const struct weights_header *expected = &expected_weights;
    struct weights_header found;
    struct stat status;
    if (fstat(file, &status) || pread(file, &found, sizeof found, 0) != sizeof found ||
        memcmp(found.magic, expected->magic, sizeof found.magic))
        return fail(model, "%s is not a Fusile weights file", path);
    if (found.version != expected->version)
        return fail(model, "the weights file %s has format version %" PRIu64 ", but this library reads %" PRIu64, path,
                    found.version, expected->version);
    if (memcmp(&found, expected, sizeof found))
        return fail(model, "the weights file %s does not match this library; use the one exported with it", path);
    if ((uint64_t)status.st_size != expected->size)
        return fail(model, "the weights file %s is cut short or damaged: it has %" PRId64 " bytes, not %" PRIu64, path,
                    (int64_t)status.st_size, expected->size);
    void *mapping = mmap(NULL, expected->size, PROT_READ, MAP_PRIVATE, file, 0);
    if (mapping == MAP_FAILED) return fail(model, "cannot map the weights file %s: %m", path);
    model->weights = model->mapping = mapping;
    return 0;
}

int map_weights(handle *model, const char *path) {
    if (!path) path = beside_library;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return fail(model, "cannot open the weights file %s: %m", path);
    int failed = map_file(model, file, path);
    close(file);
    return failed;
}
#else
int map_weights(handle *model, const char *path) {
    if (path) return fail(model, "options->weights_path is set, but this library holds its own weights");
    model->weights = linked_weights;
    return 0;
}
#endif

void unmap_weights(handle *model) {
    if (model->mapping) munmap(model->mapping, expected_weights.size);
}
