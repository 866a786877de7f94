/* A stand-in for NVSHMEM's host library, made as nccl.c is. */
#include <nvshmem_host.h>
#include <stdlib.h>
#include <string.h>

int (*standin_handler)(const char *name, uint64_t *arguments);

#define W(x) (uint64_t)(x)
#define FORWARD(name, ...) standin_handler(name, (uint64_t[8]){__VA_ARGS__})
/* The real functions give no status, and end the process on a failure. */
#define MUST(name, ...) \
    if (FORWARD(name, __VA_ARGS__)) abort()

static uint64_t update(int op) { return W(op == NVSHMEM_SIGNAL_SET ? "REPLACE" : op == NVSHMEM_SIGNAL_ADD ? "SUM" : "?"); }

int nvshmemx_get_uniqueid(nvshmemx_uniqueid_t *id) {
    nvshmemx_uniqueid_t fresh = NVSHMEMX_UNIQUEID_INITIALIZER;
    memset(id->internal, 7, sizeof id->internal);
    return id->version != fresh.version;
}

int nvshmemx_set_attr_uniqueid_args(const int rank, const int ranks, const nvshmemx_uniqueid_t *id,
                                    nvshmemx_init_attr_t *attributes) {
    attributes->args.uid_args.id = (nvshmemx_uniqueid_t *)id;
    attributes->args.uid_args.myrank = rank;
    attributes->args.uid_args.nranks = ranks;
    return 0;
}

int nvshmemx_hostlib_init_attr(unsigned flags, nvshmemx_init_attr_t *attributes) {
    nvshmemx_init_attr_v1 fresh = NVSHMEMX_INIT_ATTR_V1_INITIALIZER;
    nvshmemx_uniqueid_args_t *given = &attributes->args.uid_args;
    if (flags != NVSHMEMX_INIT_WITH_UNIQUEID || attributes->version != fresh.version) return 1;
    if (attributes->args.version != fresh.args.version || given->version != fresh.args.uid_args.version) return 2;
    if (given->id->internal[sizeof given->id->internal - 1] != 7) return 3;
    return FORWARD("join", given->nranks, given->myrank);
}

void *nvshmem_align(size_t alignment, size_t size) {
    void *address = NULL;
    MUST("allocate", W(&address), alignment, size);
    return address;
}

void nvshmem_free(void *address) { MUST("free", W(address)); }
void nvshmemx_hostlib_finalize() {}

void nvshmemx_putmem_on_stream(void *target, const void *source, size_t size, int rank, cudaStream_t stream) {
    MUST("put", W(stream), W(target), W(source), size, rank);
}

void nvshmemx_getmem_on_stream(void *target, const void *source, size_t size, int rank, cudaStream_t stream) {
    MUST("get", W(stream), W(target), W(source), size, rank);
}

void nvshmemx_signal_op_on_stream(uint64_t *signal, uint64_t value, int op, int rank, cudaStream_t stream) {
    MUST("signal", W(stream), W(signal), value, update(op), rank);
}

void nvshmemx_putmem_signal_on_stream(void *target, const void *source, size_t size, uint64_t *signal, uint64_t value,
                                      int op, int rank, cudaStream_t stream) {
    nvshmemx_putmem_on_stream(target, source, size, rank, stream);
    nvshmemx_signal_op_on_stream(signal, value, op, rank, stream);
}

void nvshmemx_signal_wait_until_on_stream(uint64_t *signal, int how, uint64_t value, cudaStream_t stream) {
    MUST("wait", W(stream), W(signal), W(how == NVSHMEM_CMP_GE ? "ge" : how == NVSHMEM_CMP_EQ ? "eq" : "?"), value);
}

void nvshmemx_quiet_on_stream(cudaStream_t stream) { MUST("quiet", W(stream)); }
void nvshmemx_barrier_all_on_stream(cudaStream_t stream) { MUST("barrier", W(stream)); }
