// Hopper's instructions as macros, so that a report names the line that uses one.
#include <cstdint>

#define ME threadIdx.x
#define KERNEL extern "C" __global__ void
#define ASM asm volatile
#define AT(pointer) uint32_t(__cvta_generic_to_shared(pointer))
#define MAP const __grid_constant__ TensorMap
struct alignas(64) TensorMap { char bytes[128]; };

#define INIT(barrier, count) ASM("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory")
#define ARRIVE(barrier) ASM("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory")
#define EXPECT(barrier, bytes) ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory")
#define ARRIVE_IN(rank, barrier) \
    ASM("{ .reg .b32 far; mapa.shared::cluster.u32 far, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [far]; }" \
        ::"r"(barrier), "r"(rank) : "memory")
#define WAIT(barrier, parity) \
    ASM("{ .reg .pred over; again: mbarrier.try_wait.parity.shared.b64 over, [%0], %1; @!over bra again; }" \
        ::"r"(barrier), "r"(parity) : "memory")
#define CLUSTER_SYNC() ASM("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory")
#define GROUP_SYNC(number) ASM("bar.sync %0, 128;" ::"r"(number) : "memory")
#define FENCE_PROXY() ASM("fence.proxy.async;" ::: "memory")

#define COUNTED ".shared::cluster.global.mbarrier::complete_tx::bytes"
#define LOAD(tile, from, bytes, barrier) \
    ASM("cp.async.bulk" COUNTED " [%0], [%1], %2, [%3];" ::"r"(tile), "l"(from), "r"(bytes), "r"(barrier) : "memory")
#define LOAD_BOX(tile, map, x, y, barrier) \
    ASM("cp.async.bulk.tensor.2d" COUNTED " [%0], [%1, {%2, %3}], [%4];" \
        ::"r"(tile), "l"(&map), "r"(x), "r"(y), "r"(barrier) : "memory")
#define MULTICAST_BOX(tile, map, x, y, barrier, blocks) \
    ASM("cp.async.bulk.tensor.2d" COUNTED ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5, %6;" \
        ::"r"(tile), "l"(&map), "r"(x), "r"(y), "r"(barrier), "h"(uint16_t(blocks)), "l"(0x1000000000000000) : "memory")
#define STORE(to, tile, bytes) \
    ASM("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;" \
        ::"l"(to), "r"(tile), "r"(bytes) : "memory")
#define STORE_BOX(map, x, y, tile) \
    ASM("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3]; cp.async.bulk.commit_group;" \
        ::"l"(&map), "r"(x), "r"(y), "r"(tile) : "memory")
#define WAIT_READ(left) ASM("cp.async.bulk.wait_group.read " #left ";" ::: "memory")
#define WAIT_WRITTEN(left) ASM("cp.async.bulk.wait_group " #left ";" ::: "memory")

#define FOUR(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define FENCE(d) ASM("wgmma.fence.sync.aligned;" : FOUR(d, 0), FOUR(d, 4)::"memory")
#define COMMIT() ASM("wgmma.commit_group.sync.aligned;" ::: "memory")
#define WAIT_PRODUCTS(d, left) ASM("wgmma.wait_group.sync.aligned " #left ";" : FOUR(d, 0), FOUR(d, 4)::"memory")
#define PRODUCT "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, "
#define MULTIPLY(d, a, b, keeps) \
    ASM("{ .reg .pred keeps; setp.ne.b32 keeps, %10, 0; " PRODUCT "%8, %9, keeps, 1, 1, 0, 0; }" \
        : FOUR(d, 0), FOUR(d, 4) : "l"(a), "l"(b), "r"(int(keeps)) : "memory")
#define MULTIPLY_REGISTER(d, a, b) \
    ASM(PRODUCT "{%8, %8, %8, %8}, %9, 1, 1, 1, 0;" : FOUR(d, 0), FOUR(d, 4) : "r"(a), "l"(b) : "memory")
#define SWIZZLED(tile) (uint64_t((tile) >> 4) | 64ull << 32 | 1ull << 62)  // Rows of 128 bytes, along K.
#define REGISTERS(way, count) ASM("setmaxnreg." #way ".sync.aligned.u32 " #count ";")
