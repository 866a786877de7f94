// Ordinary CUDA C, for nvcc to compile. test_foreign_ptx.py has the answers.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>
#include <stdio.h>

#define KERNEL extern "C" __global__ void
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL saxpy(float4* y, const float4* __restrict__ x, float a, int n) {
    for (int i = INDEX; i < n; i += gridDim.x * blockDim.x)
        y[i] = make_float4(a * x[i].x + y[i].x, a * x[i].y + y[i].y, a * x[i].z + y[i].z, a * x[i].w + y[i].w);
}

KERNEL tiled_matmul(float* c, const float* a, const float* b, int n) {
    __shared__ float left[16][16], right[16][17];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float total = 0;
    for (int start = 0; start < n; start += 16) {
        left[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
        right[y][x] = column < n && start + y < n ? b[(start + y) * n + column] : 0;
        __syncthreads();
        for (int k = 0; k < 16; k++) total += left[y][k] * right[k][x];
        __syncthreads();
    }
    if (row < n && column < n) c[row * n + column] = total;
}

KERNEL bitonic_sort(short* keys) {
    extern __shared__ short held[];
    unsigned me = threadIdx.x;
    held[me] = keys[me];
    for (unsigned run = 2; run <= blockDim.x; run *= 2)
        for (unsigned step = run / 2; step; step /= 2) {
            __syncthreads();
            unsigned other = me ^ step;
            if (other > me && (held[me] > held[other]) == !(me & run)) {
                short kept = held[me];
                held[me] = held[other];
                held[other] = kept;
            }
        }
    __syncthreads();
    keys[me] = held[me];
}

KERNEL histogram(unsigned* counts, const unsigned char* bytes, int n) {
    __shared__ unsigned own[256];
    own[threadIdx.x] = 0;
    __syncthreads();
    for (int i = INDEX; i < n; i += gridDim.x * blockDim.x) atomicAdd(&own[bytes[i]], 1);
    __syncthreads();
    atomicAdd(&counts[threadIdx.x], own[threadIdx.x]);
}

// The last block to finish adds up the others' sums.
__device__ unsigned finished;
KERNEL sum_in_last_block(int* total, int* partial, const int* x) {
    namespace cg = cooperative_groups;
    __shared__ int sums[32];
    __shared__ bool is_last;
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    sums[warp.meta_group_rank()] = cg::reduce(warp, x[INDEX], cg::plus<int>());  // All lanes store the same value.
    __syncthreads();
    if (threadIdx.x == 0) {
        int sum = 0;
        for (int i = 0; i < warp.meta_group_size(); i++) sum += sums[i];
        partial[blockIdx.x] = sum;
        __threadfence();
        is_last = atomicAdd(&finished, 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (is_last && threadIdx.x < gridDim.x) atomicAdd(total, partial[threadIdx.x]);
    if (is_last && threadIdx.x == 0) finished = 0;
}

KERNEL count_under_lock(int* count, int* lock) {
    while (atomicCAS(lock, 0, 1)) {}
    __threadfence();
    *count += threadIdx.x;
    __threadfence();
    atomicExch(lock, 0);
}

// The last thread goes first, and each block waits for the one before it.
KERNEL take_turns(int* order, volatile int* turn) {
    int mine = blockIdx.x * blockDim.x + blockDim.x - 1 - threadIdx.x;
    while (*turn != mine) __nanosleep(10);
    __threadfence();
    order[mine] = mine ? order[mine - 1] + threadIdx.x : 0;
    __threadfence();
    *turn = mine + 1;
}

KERNEL warp_scan(int* x) {
    int value = x[INDEX];
    for (int step = 1; step < 32; step *= 2) {
        int below = __shfl_up_sync(~0u, value, step);
        if (threadIdx.x % 32 >= step) value += below;
    }
    x[INDEX] = value;
}

KERNEL keep_positive(int* kept, int* count, const int* x) {
    if (x[INDEX] <= 0) return;
    auto group = cooperative_groups::coalesced_threads();
    int start = group.thread_rank() == 0 ? atomicAdd(count, group.size()) : 0;
    kept[group.shfl(start, 0) + group.thread_rank()] = x[INDEX];
}

template <typename T> __device__ void mathematics(T* y, T x) {
    T results[] = {sin(x * 10000), cos(x), tan(x), exp(x), log(x), pow(x, x), tanh(x), erf(x), atan2(x, T(2)),
                   sqrt(x), cbrt(x), fmod(x, T(0.25)), lgamma(x + 3), rint(x * 7), 1 / x, log1p(x)};
    for (int i = 0; i < 16; i++) y[INDEX * 16 + i] = results[i];
}
KERNEL mathematics_float32(float* y, const float* x) { mathematics(y, x[INDEX]); }
KERNEL mathematics_float64(double* y, const double* x) { mathematics(y, x[INDEX]); }

KERNEL narrow_floats(__half2* h, __nv_bfloat162* b) {
    h[INDEX] = __hmax2(__hfma2(h[INDEX], h[INDEX], __float2half2_rn(-1)), __hneg2(h[INDEX]));
    b[INDEX] = __hadd2(__hmul2(b[INDEX], __float2bfloat162_rn(2)), __lowhigh2highlow(b[INDEX]));
}

struct Pair { char steps; long long value; };
__constant__ int weights[3] = {1, 10, 100};
__device__ const int* last_weight = &weights[2];
__device__ __noinline__ Pair fibonacci(Pair p) {
    if (p.steps < 2) return {0, p.steps * p.value};
    return {0, fibonacci({char(p.steps - 1), p.value}).value + fibonacci({char(p.steps - 2), p.value}).value};
}
__device__ __noinline__ int twice(int* x) { return *x * 2; }
__device__ __noinline__ int square(int* x) { return *x * *x; }
__device__ int (*functions[2])(int*) = {twice, square};
KERNEL calls(long long* y, Pair start) {
    int me = threadIdx.x;
    start.steps += me;
    y[me] = fibonacci(start).value + functions[me % 2](&me) * weights[me % 3] + *last_weight;
}

KERNEL reverse_through_pipeline(int4* y, const int4* x) {
    __shared__ int4 stages[2][64];
    for (int stage = 0; stage < 2; stage++) {
        __pipeline_memcpy_async(&stages[stage][threadIdx.x], &x[stage * 64 + threadIdx.x], 16);
        __pipeline_commit();
    }
    for (int stage = 0; stage < 2; stage++) {
        __pipeline_wait_prior(1 - stage);
        __syncthreads();
        y[stage * 64 + threadIdx.x] = stages[stage][63 - threadIdx.x];
    }
}

// c = a @ b.T + c / 2, for one tile and a depth of 32.
template <int M, int N, int K, typename Factor, typename T, typename Sum>
__device__ void warp_matmul(Sum* c, const T* a, const T* b) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, M, N, K, Factor, row_major> left;
    fragment<matrix_b, M, N, K, Factor, col_major> right;
    fragment<accumulator, M, N, K, Sum> total;
    load_matrix_sync(total, c, N, mem_row_major);
    for (int i = 0; i < total.num_elements; i++) total.x[i] = total.x[i] / Sum(2);
    for (int k = 0; k < 32; k += K) {
        load_matrix_sync(left, a + k, 32);
        load_matrix_sync(right, b + k, 32);
        mma_sync(total, left, right, total);
    }
    store_matrix_sync(c, total, N, mem_row_major);
}
KERNEL wmma_f16(float* c, half* a, half* b) { warp_matmul<16, 16, 16, half>(c, a, b); }
KERNEL wmma_f16_sums(half* c, half* a, half* b) { warp_matmul<8, 32, 16, half>(c, a, b); }
KERNEL wmma_bf16(float* c, nv_bfloat16* a, nv_bfloat16* b) { warp_matmul<32, 8, 16, nv_bfloat16>(c, a, b); }
KERNEL wmma_tf32(float* c, float* a, float* b) { warp_matmul<16, 16, 8, nvcuda::wmma::precision::tf32>(c, a, b); }
KERNEL wmma_s8(int* c, signed char* a, signed char* b) { warp_matmul<16, 16, 16, signed char>(c, a, b); }

KERNEL greet(double x) {
    printf("%s %d.%u: %5.2f %e %lld %#x %c %%\n", "hello", blockIdx.x, threadIdx.x, x, -x, -1ll << 40, 255, 'z');
}

// A group of two warps keeps its barrier in shared memory that CUDA reserves.
KERNEL shuffle_across_warps(int* x) {
    auto pair = cooperative_groups::tiled_partition<64>(cooperative_groups::this_thread_block());
    x[threadIdx.x] = pair.shfl(x[threadIdx.x], 35);
}
