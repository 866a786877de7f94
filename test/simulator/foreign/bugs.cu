// A planted bug in each kernel, but for those that say otherwise. `x` has 64 elements.
#include <assert.h>
#include <stdio.h>

#define KERNEL extern "C" __global__ void
#define ME threadIdx.x
__shared__ int s[64];

KERNEL past_the_end(int* x) {
    x[ME + 1] = 1;
}
KERNEL before_the_start(int* x) {
    if (ME == 5) x[0] = x[(int)ME - 6];
}
KERNEL null_pointer(int* x) {
    **(int**)x = 1;
}
KERNEL past_shared(int* x) {
    s[ME] = ME;
    __syncthreads();
    x[ME] = s[ME + 1];
}
KERNEL past_dynamic_shared(int* x) {
    extern __shared__ int dynamic[];
    dynamic[ME] = 1;
}
KERNEL past_local(int* x) {
    int own[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    x[ME] = own[ME];
}
KERNEL misaligned(int* x) {
    if (ME == 1) *(int4*)(x + ME) = make_int4(1, 2, 3, 4);
}
KERNEL misaligned_shared(int* x) {
    *(int*)((char*)s + ME * 2) = 0;
}
KERNEL uninitialised(int* x) {
    if (ME < 63) s[ME] = 1;
    __syncthreads();
    x[ME] = s[ME];
}
KERNEL half_initialised(int* x) {
    ((volatile short*)s)[2 * ME] = 1;
    x[ME] = ((volatile int*)s)[ME];
}
KERNEL no_barrier_before_reading(int* x) {
    s[ME] = ME;
    x[ME] = s[63 - ME];
}
KERNEL no_barrier_before_writing(int* x) {
    s[ME] = ME;
    __syncthreads();
    x[ME] = s[ME ^ 32];
    s[ME] = 100;
}
KERNEL writes_what_all_read(int* x) {
    s[ME] = ME;
    __syncthreads();
    x[ME] = s[0];
    if (ME == 63) s[0] = 100;
}
KERNEL lanes_in_lockstep(int* x) {
    s[ME] = ME;
    x[ME] = __shfl_xor_sync(~0u, ME, 1);
    x[ME] += s[ME ^ 1];
}
KERNEL warp_barrier_for_a_block(int* x) {
    s[ME] = ME;
    __syncwarp();
    x[ME] = s[ME % 32];
}
KERNEL bytes_overlap(int* x) {
    ((char*)x)[ME == 7 ? 4 : ME] = ME + 1;
}
KERNEL sum_without_atomics(int* x) {
    x[0] += 1;
}
KERNEL blocks_overlap(int* x) {
    x[ME] = blockIdx.x + 1;
}
KERNEL atomic_against_read(int* x) {
    atomicAdd(x, 1);
    x[ME % 63 + 1] = x[0];
}
KERNEL last_block_without_a_fence(int* x) {
    if (ME) return;
    x[1 + blockIdx.x] = 7;
    __threadfence_block();
    if (atomicAdd(x, 1) == 1) x[3] = x[1] + x[2];
}
KERNEL copy_without_a_wait(int* x) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"l"(__cvta_generic_to_shared(s + ME)), "l"(x + ME) : "memory");
    __syncthreads();
    x[ME] = s[ME];
}
KERNEL reads_its_own_write_uncached(int* x) {
    x[ME] = ME + 1;
    __syncthreads();
    if (__ldg(x + 1) == 0) x[ME] = 0;
}
KERNEL barrier_in_a_branch(int* x) {
    if (ME < 16) __syncthreads();
    x[ME] = 1;
}
KERNEL two_barriers(int* x) {
    if (ME < 32) {
        x[ME] = __syncthreads_count(1);
    } else {
        __syncthreads();
    }
}
KERNEL shuffle_from_exited_lane(int* x) {
    if (ME < 20) x[ME] = __shfl_down_sync(~0u, ME, 8);
}
KERNEL shuffle_in_a_branch(int* x) {
    if (ME < 16) x[ME] = __shfl_sync(~0u, ME, 0);
    __syncthreads();
}
KERNEL shuffle_outside_its_mask(int* x) {
    x[ME] = __shfl_sync(0xffff, ME, 0);
}
KERNEL barrier_for_too_many(int* x) {
    asm volatile("bar.sync 1, 96;");
}
KERNEL waits_for_nobody(volatile int* x) {
    if (ME == 3) while (!x[0]) {}
    __syncthreads();
}
KERNEL waits_for_a_later_block(int* x) {
    if (ME == 0) atomicAdd(x, 1);
    while (atomicAdd(x, 0) < gridDim.x) {}
}
KERNEL never_ends(volatile int* x) {
    for (long long i = 0; i >= 0; i++) x[ME] = i;
}
__device__ __noinline__ int deeper(volatile int* x, int depth) { return depth < *x ? 0 : deeper(x, depth + 1) ^ deeper(x, depth + 2); }
KERNEL recurses_for_ever(int* x) {
    x[ME] = deeper(x, 1);
}
KERNEL asserts(int* x) {
    assert(ME != 9);
}
KERNEL traps(int* x) {
    if (ME == 33) __trap();
}
KERNEL prints_garbage(int* x) {
    printf("%s", (char*)x + 256);  // Further on, there may be another allocation.
}

KERNEL fine_early_return(int* x) {
    if (ME >= 40) return;
    s[ME] = ME;
    __syncthreads();
    x[ME] = s[39 - ME];
}
KERNEL fine_same_value(int* x) {
    s[0] = 7;
    int lane = __shfl_sync(~0u, ME, ME);
    x[ME] = s[0] + lane;
}
KERNEL fine_warp_barriers(int* x) {
    s[ME] = ME;
    __syncwarp(ME % 32 < 16 ? 0xffff : 0xffff0000);
    x[ME] = s[ME ^ 15];
}
KERNEL fine_bytes(int* x) {
    ((char*)x)[4 * ME + blockIdx.x] = 1;
}
KERNEL fine_volatile_lanes(int* x) {
    volatile int* v = s;
    v[ME] = 1;
    __syncthreads();
    if (ME < 32) for (int step = 32; step; step /= 2) v[ME] += v[ME + step];
    if (ME == 0) x[0] = v[0];
}
