// A persistent matmul with a producer and two consumer warpgroups. The two blocks of a cluster each load half of B for
// both. `bug` plants one mistake.
#include "hopper.cuh"

enum Bug {
    NONE, NO_FULL_WAIT, ONE_CONSUMER_SKIPS_FULL_WAIT, NO_EMPTY_WAIT, BUFFER_TOO_FEW, FULL_PARITY_FLIPPED,
    FULL_PARITY_STUCK, EMPTY_PARITY_FLIPPED, EMPTY_PARITY_STUCK, EARLY_RELEASE, FIRST_RELEASES_EARLY, NO_REMOTE_RELEASE,
    TOO_FEW_BYTES, TOO_MANY_BYTES, NO_FIRST_SYNC, NO_LAST_SYNC, NO_STORE_WAIT, NO_PROXY_FENCE, NO_STAGING_BARRIER,
};
constexpr int STAGES = 3, A_BYTES = 128 * 128, B_BYTES = 16 * 128, STAGE_BYTES = A_BYTES + B_BYTES;

KERNEL __cluster_dims__(2) __launch_bounds__(384, 1) ring(MAP c, MAP a, MAP b, int rows, int columns, int depth, int bug) {
    extern __shared__ __align__(1024) char stages[];
    __shared__ __align__(128) float staging[2][64][16];
    __shared__ uint64_t barriers[2][STAGES];
    const uint32_t full = AT(barriers[0]), empty = AT(barriers[1]);
    const int rank = blockIdx.x % 2, group = ME / 128, buffers = STAGES - (bug == BUFFER_TOO_FEW);
    const int across = (columns + 15) / 16, tiles = (rows + 255) / 256 * across, steps = (depth + 63) / 64;
    const int releasers = bug == NO_REMOTE_RELEASE ? 1 : 2;
    if (ME < STAGES) INIT(full + 8 * ME, 1);
    if (ME < STAGES) INIT(empty + 8 * ME, 2 * releasers);
    ASM("fence.mbarrier_init.release.cluster;");
    __syncthreads();
    if (bug != NO_FIRST_SYNC) CLUSTER_SYNC();
    int turn = 0;
    if (group == 0) {
        REGISTERS(dec, 40);
        if (ME == 0) ASM("prefetch.tensormap [%0];" ::"l"(&a));
        for (int tile = blockIdx.x / 2; ME == 0 && tile < tiles; tile += gridDim.x / 2)
            for (int step = 0; step < steps; step++, turn++) {
                const uint32_t slot = 8 * (turn % STAGES), stage = AT(stages) + turn % STAGES % buffers * STAGE_BYTES;
                const int parity = bug == EMPTY_PARITY_STUCK ? 1 : (turn / STAGES + (bug != EMPTY_PARITY_FLIPPED)) % 2;
                if (bug != NO_EMPTY_WAIT) WAIT(empty + slot, parity);
                EXPECT(full + slot, bug == TOO_FEW_BYTES ? A_BYTES : STAGE_BYTES + 16 * (bug == TOO_MANY_BYTES));
                LOAD_BOX(stage, a, 64 * step, tile / across * 256 + 128 * rank, full + slot);
                MULTICAST_BOX(stage + A_BYTES + 1024 * rank, b, 64 * step, tile % across * 16 + 8 * rank, full + slot, 3);
            }
    } else {
        REGISTERS(inc, 232);
        const int place = ME % 128;
        const bool is_early = bug == EARLY_RELEASE || (bug == FIRST_RELEASES_EARLY && group == 1 && rank == 0);
        const bool skips = bug == NO_FULL_WAIT || (bug == ONE_CONSUMER_SKIPS_FULL_WAIT && group == 2 && rank == 1);
        auto release = [&](int of) {
            if (place < releasers) ARRIVE_IN(rank ^ place, empty + 8 * (of % STAGES));
        };
        float sums[8] = {};
        for (int tile = blockIdx.x / 2; tile < tiles; tile += gridDim.x / 2) {
            for (int step = 0; step < steps; step++, turn++) {
                const uint32_t slot = 8 * (turn % STAGES), stage = AT(stages) + turn % STAGES % buffers * STAGE_BYTES;
                const int parity = bug == FULL_PARITY_STUCK ? 0 : (turn / STAGES + (bug == FULL_PARITY_FLIPPED)) % 2;
                if (!skips) WAIT(full + slot, parity);
                FENCE(sums);
#pragma unroll
                for (int k = 0; k < 128; k += 32)
                    MULTIPLY(sums, SWIZZLED(stage + (group - 1) * 8192 + k), SWIZZLED(stage + A_BYTES + k), step || k);
                COMMIT();
                WAIT_PRODUCTS(sums, 1);
                if (is_early || step) release(turn - !is_early);
            }
            WAIT_PRODUCTS(sums, 0);
            if (!is_early) release(turn - 1);
            if (place == 0 && bug != NO_STORE_WAIT) WAIT_READ(0);
            GROUP_SYNC(group);
#pragma unroll
            for (int i = 0; i < 8; i++)
                staging[group - 1][place / 32 * 16 + place % 32 / 4 + i / 2 % 2 * 8][i / 4 * 8 + place % 4 * 2 + i % 2] = sums[i];
            if (bug != NO_PROXY_FENCE) FENCE_PROXY();
            if (bug != NO_STAGING_BARRIER) GROUP_SYNC(group);
            const int row = tile / across * 256 + 128 * rank + 64 * (group - 1);
            if (place == 0) STORE_BOX(c, tile % across * 16, row, AT(staging[group - 1]));
        }
        if (place == 0) WAIT_READ(0);
    }
    if (bug != NO_LAST_SYNC) CLUSTER_SYNC();
}
