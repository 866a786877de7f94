// Small uses of Hopper's instructions for blocks of 128 threads. Those whose names start with fine_ are right.
#include "hopper.cuh"

extern __shared__ __align__(1024) int s[];
__shared__ uint64_t word;
#define BARRIER AT(&word)
#define START(count) if (ME == 0) INIT(BARRIER, count); __syncthreads()
#define FETCH() if (ME == 0) EXPECT(BARRIER, 512); if (ME == 0) LOAD(AT(s), x, 512, BARRIER)
#define FILL() for (int i = ME; i < 2048; i += 128) s[i] = 0x3C003C00; float d[8] = {}; const uint64_t tile = SWIZZLED(AT(s))
#define READY() FILL(); FENCE_PROXY(); __syncthreads(); FENCE(d)
#define FINISH() COMMIT(); WAIT_PRODUCTS(d, 0); x[ME] = d[0]
#define PAIR KERNEL __cluster_dims__(2)
#define THEIRS(pointer) ((int*)__cluster_map_shared_rank(pointer, 1 - blockIdx.x))

KERNEL reads_before_the_phase(int* x) {
    START(1); FETCH(); __syncthreads();
    x[128 + ME] = s[ME];  // !
    WAIT(BARRIER, 0);
}
KERNEL overwrites_before_the_phase(int* x) {
    START(1); FETCH(); __syncthreads();
    s[ME] = 1;  // !
    WAIT(BARRIER, 0);
}
KERNEL one_warp_does_not_wait(int* x) {
    START(1); FETCH(); __syncthreads();
    if (ME < 96) WAIT(BARRIER, 0);
    x[128 + ME] = s[ME];  // !
}
KERNEL fine_through_a_barrier(int* x) {
    START(1); FETCH();
    if (ME == 70) WAIT(BARRIER, 0);
    __syncthreads();
    x[128 + ME] = s[ME];
}
KERNEL fine_through_a_flag(int* x) {
    __shared__ volatile int flag;
    flag = 0; START(1); FETCH();
    if (ME == 70) { WAIT(BARRIER, 0); __threadfence_block(); flag = 1; }
    while (!flag) {}
    __threadfence_block();
    x[128 + ME] = s[ME];
}
KERNEL fine_polls_and_goes_on(int* x) {
    START(128);
    int over;
    for (int i = 0; i < 20; i++)
        ASM("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }" : "=r"(over) : "r"(BARRIER));
    __syncthreads(); ARRIVE(BARRIER); WAIT(BARRIER, 0);
    x[128 + ME] = x[ME] + over;
}
KERNEL copies_over_a_middle_warps_read(int* x) {
    s[ME] = 0; START(96);
    x[128 + ME] = s[0];
    if (ME / 32 != 2) ARRIVE(BARRIER);
    WAIT(BARRIER, 0);
    if (ME == 0) LOAD(AT(s), x, 512, BARRIER);  // !
}
KERNEL reads_a_copy_before_the_phase(int* x) {
    START(128);
    ASM("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(AT(s + 4 * ME)), "l"(x) : "memory");
    ASM("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(BARRIER) : "memory");
    x[128 + ME] = s[4 * ME];  // !
}
KERNEL exits_before_the_phase(int* x) {
    START(1); FETCH();
}  // !
KERNEL waits_for_too_few_groups(int* x) {
    s[ME] = 1; FENCE_PROXY(); __syncthreads();
    if (ME == 0) { STORE(x, AT(s), 256); STORE(x + 64, AT(s + 64), 256); WAIT_READ(1); }
    __syncthreads();
    if (ME < 64) s[ME] = 2;
    if (ME == 64) s[ME] = 2;  // !
}
KERNEL reads_a_store_before_it_lands(int* x) {
    s[ME] = 1; FENCE_PROXY(); __syncthreads();
    if (ME == 0) { STORE(x, AT(s), 512); WAIT_READ(0); }
    __syncthreads();
    x[128 + ME] = x[ME];  // !
}
KERNEL fine_store(int* x) {
    s[ME] = x[ME]; __syncthreads();
    if (ME == 0) { FENCE_PROXY(); STORE(x + 128, AT(s), 512); WAIT_WRITTEN(0); }
    __syncthreads();
    s[ME] = x[ME] = x[128 + ME];
}
KERNEL fences_before_writing(int* x) {
    FENCE_PROXY(); s[ME] = 1; __syncthreads();
    if (ME == 0) STORE(x, AT(s), 512);  // !
}
KERNEL copies_an_odd_size(int* x) {
    START(1);
    LOAD(AT(s), x, 24 + x[0], BARRIER);  // !
}
KERNEL copies_past_the_end(int* x) {
    START(1);
    LOAD(AT(s), x, 2048, BARRIER);  // !
}
KERNEL has_no_tensor_map(int* x) {
    START(1);
    LOAD_BOX(AT(s), *x, 0, 0, BARRIER);  // !
}
KERNEL never_initialises(int* x) {
    ARRIVE(BARRIER);  // !
}
KERNEL expects_nobody(int* x) {
    INIT(BARRIER, ME);  // !
}
KERNEL counts_while_it_waits(int* x) {
    START(129); ARRIVE(BARRIER);
    for (int over = 0; !over; x[ME]++)
        ASM("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }" : "=r"(over) : "r"(BARRIER));  // !
}

KERNEL multiplies_without_a_proxy_fence(int* x) {
    FILL(); __syncthreads(); FENCE(d);
    MULTIPLY(d, tile, tile, 1);  // !
    FINISH();
}
KERNEL multiplies_without_a_fence(int* x) {
    FILL(); FENCE_PROXY(); __syncthreads();
    MULTIPLY(d, tile, tile, 1);  // !
    FINISH();
}
KERNEL scales_after_the_fence(int* x) {
    READY(); MULTIPLY(d, tile, tile, 1); FINISH();
    d[3] *= 3;
    MULTIPLY(d, tile, tile, 1);  // !
    FINISH();
}
KERNEL reads_an_accumulator_early(int* x) {
    READY(); MULTIPLY(d, tile, tile, 1); COMMIT(); WAIT_PRODUCTS(d, 1);
    x[128 + ME] = d[5];  // !
}
KERNEL never_commits(int* x) {
    READY(); MULTIPLY(d, tile, tile, 1); WAIT_PRODUCTS(d, 0);
    x[128 + ME] = d[5];  // !
}
KERNEL overwrites_a_early(int* x) {
    READY();
#pragma unroll 1
    for (int i = 0; i < x[2]; i++) {
        const int a = x[128 + ME + i];  // !
        FENCE(d); MULTIPLY_REGISTER(d, a, tile); COMMIT(); WAIT_PRODUCTS(d, 1);
    }
    FINISH();
}
KERNEL overwrites_b_early(int* x) {
    READY(); MULTIPLY(d, tile, tile, 1); COMMIT(); __syncthreads();
    s[ME] = 0;  // !
    FINISH();
}
KERNEL multiplies_garbage(int* x) {
    float d[8] = {}; FENCE(d);
    MULTIPLY(d, SWIZZLED(AT(s)), SWIZZLED(AT(s)), 1);  // !
    FINISH();
}
KERNEL multiplies_past_the_end(int* x) {
    READY();
    MULTIPLY(d, tile + 64, tile, 1);  // !
    FINISH();
}
KERNEL has_a_descriptor_for_each_warp(int* x) {
    READY();
    MULTIPLY(d, tile + ME / 32 * 2, tile, 1);  // !
    FINISH();
}
KERNEL multiplies_with_three_warps(int* x) {
    READY();
    if (ME >= 96) return;
    MULTIPLY(d, tile, tile, 1);  // !
    FINISH();
}

KERNEL __maxnreg__(168) wants_too_many_registers(int* x) {
    REGISTERS(dec, 40); __syncthreads();
    REGISTERS(inc, 176);  // !
}
KERNEL __maxnreg__(168) decreases_upwards(int* x) {
    REGISTERS(dec, 232);  // !
}

PAIR fine_exchange(int* x) {
    s[ME] = 0; CLUSTER_SYNC();
    if (blockIdx.x == 0) THEIRS(s)[ME] = x[ME] - 1;
    CLUSTER_SYNC();
    if (blockIdx.x == 0) atomicAdd(THEIRS(s) + ME, 1);
    CLUSTER_SYNC();
    if (blockIdx.x == 0) x[128 + ME] = THEIRS(s)[ME];
    CLUSTER_SYNC();
}
PAIR fine_copy_between_blocks(int* x) {
    s[ME] = x[ME]; FENCE_PROXY(); START(1); CLUSTER_SYNC();
    if (blockIdx.x == 0 && ME == 0)
        ASM("{ .reg .b32 t, b; mapa.shared::cluster.u32 t, %0, 1; mapa.shared::cluster.u32 b, %2, 1;"
            "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [t], [%1], 512, [b]; }"
            ::"r"(AT(s + 128)), "r"(AT(s)), "r"(BARRIER) : "memory");
    if (blockIdx.x == 1) { if (ME == 0) EXPECT(BARRIER, 512); WAIT(BARRIER, 0); x[128 + ME] = s[128 + ME]; }
    CLUSTER_SYNC();
}
PAIR syncs_only_its_block(int* x) {
    s[ME] = 1; __syncthreads();
    if (blockIdx.x == 1) x[ME] = THEIRS(s)[ME];  // !
    CLUSTER_SYNC();
}
PAIR writes_between_arriving_and_waiting(int* x) {
    ASM("barrier.cluster.arrive;" ::: "memory"); s[ME] = 1; ASM("barrier.cluster.wait;" ::: "memory");
    if (blockIdx.x == 0) x[ME] = THEIRS(s)[ME];  // !
    CLUSTER_SYNC();
}
PAIR visits_a_block_that_has_exited(int* x) {
    s[ME] = 1; CLUSTER_SYNC();
    if (blockIdx.x == 1) x[ME] = THEIRS(s)[ME];  // !
}
PAIR visits_a_block_that_may_exit(int* x) {
    s[ME] = 1; CLUSTER_SYNC();
    if (blockIdx.x == 0) x[ME] = THEIRS(s)[ME];
}  // !
PAIR names_a_third_block(int* x) {
    ARRIVE_IN(2, BARRIER);  // !
}
PAIR waits_without_arriving(int* x) {
    ASM("barrier.cluster.wait;");  // !
}
PAIR waits_for_a_block_that_waits(int* x) {
    if (blockIdx.x == 1) ASM("bar.sync 1, 256;");
    CLUSTER_SYNC();  // !
}

KERNEL __cluster_dims__(2, 1, 3) places(int* x) {
    const dim3 cluster = __clusterIdx(), place = __clusterRelativeBlockIdx();
    const int facts[] = {int(cluster.x), int(cluster.y), int(cluster.z), int(place.x), int(place.z), int(__clusterRelativeBlockRank())};
    x[((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * 6 + ME] = facts[ME];
}
