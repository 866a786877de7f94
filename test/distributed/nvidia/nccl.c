/* A stand-in for NCCL. Its header fixes each function's type and each number's meaning, and standins.py does the work. */
#include <nccl.h>
#include <string.h>

int (*standin_handler)(const char *name, uint64_t *arguments);

#define W(x) (uint64_t)(x)
#define FORWARD(name, ...) return standin_handler(name, (uint64_t[8]){__VA_ARGS__})

static uint64_t type(ncclDataType_t given) {
    switch (given) {
    case ncclUint8: return W("uint8");
    case ncclInt32: return W("int32");
    case ncclInt64: return W("int64");
    case ncclFloat32: return W("float32");
    case ncclFloat64: return W("float64");
    default: return W("unexpected");
    }
}

static uint64_t reduction(ncclRedOp_t op) {
    return W(op == ncclSum ? "SUM" : op == ncclProd ? "PROD" : op == ncclMax ? "MAX" : op == ncclMin ? "MIN" : "?");
}

const char *ncclGetErrorString(ncclResult_t result) { return "as the stand-in says"; }

ncclResult_t ncclGetVersion(int *version) {
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    for (size_t n = 0; n < sizeof *id; n++) id->internal[n] = n;
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
    ncclUniqueId expected;
    ncclGetUniqueId(&expected);
    if (memcmp(&id, &expected, sizeof id)) return ncclInvalidArgument;
    FORWARD("start", W(comm), ranks, rank);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) { FORWARD("destroy", W(comm)); }

#define ON ncclComm_t comm, cudaStream_t stream
#define MOVING const void *source, void *target, size_t count, ncclDataType_t t
#define MOVED W(comm), W(stream), W(source), W(target), count, type(t)

ncclResult_t ncclAllReduce(MOVING, ncclRedOp_t op, ON) { FORWARD("all_reduce", MOVED, reduction(op)); }
ncclResult_t ncclReduceScatter(MOVING, ncclRedOp_t op, ON) { FORWARD("reduce_scatter", MOVED, reduction(op)); }
ncclResult_t ncclAllGather(MOVING, ON) { FORWARD("all_gather", MOVED); }
ncclResult_t ncclAlltoAll(MOVING, ON) { FORWARD("all_to_all", MOVED); }
ncclResult_t ncclBroadcast(MOVING, int root, ON) { FORWARD("broadcast", MOVED, root); }

ncclResult_t ncclSend(const void *source, size_t count, ncclDataType_t t, int peer, ON) {
    FORWARD("send", W(comm), W(stream), W(source), count, type(t), peer);
}

ncclResult_t ncclRecv(void *target, size_t count, ncclDataType_t t, int peer, ON) {
    FORWARD("recv", W(comm), W(stream), W(target), count, type(t), peer);
}
