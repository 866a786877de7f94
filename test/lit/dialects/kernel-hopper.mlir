// RUN: %round-trip
builtin.module {
  kernel.func "hopper" (%x: !kernel.ref<[n, 64], f16>) {
    %n = kernel.index [n] : i64
    %yes = arith.constant true
    kernel.grid %n, %n, %n, %n, %n, %n (%block: i64, %block_y: i64, %block_z: i64, %i: i64, %j: i64, %k: i64) {
      kernel.cluster 2
      kernel.set_registers 232 more
      %tile = kernel.shared alignment 1024 : !kernel.ref<[64, 64], f16>
      %barriers = kernel.shared : !kernel.ref<[1], i64>
      %start = kernel.address %tile flat [0] : i64
      %barrier = kernel.address %barriers flat [0] : i64
      kernel.init_barrier %barrier arrivals 1
      kernel.cluster_barrier
      %map = kernel.tensor_map [n, 64] of %x box [32, 64] swizzle 128 : i64
      kernel.tma_load %map, %start, %i, %j, %barrier blocks 2
      kernel.arrive %barrier bytes 8192
      kernel.arrive %barrier block %i
      kernel.wait_for_phase %barrier, %j
      %sums = kernel.local : !kernel.ref<[2, 16], f32>
      %left = kernel.local : !kernel.ref<[2, 8], f16>
      %matrix = kernel.descriptor %start leading 16 stride 1024 swizzle 128 : i64
      kernel.wgmma_fence %sums, %left
      kernel.wgmma "float16" %sums, %matrix, %matrix, %yes a_across
      kernel.wgmma "float16" %sums, %left, %matrix, %yes part 1 b_across
      kernel.commit_wgmma
      kernel.wait_for_wgmma 0 %sums
      %pair = kernel.load %left[0, lane] : vector<2xf16>
      kernel.store_matrices %tile[%i, 0] = %pair, %pair, %pair, %pair transposed
      kernel.async_fence
      kernel.named_barrier %i threads 128
      kernel.tma_store %map, %start, %i, %j
      kernel.commit_stores
      kernel.wait_for_stores 0
      %twin = kernel.in_block %start, %i : i64
      %ring = kernel.ring depth 4 warps 8 blocks 2 : i64
      scf.for %step = %i to %n step %j : i64 {
        kernel.pipelined depth 3
        %stage = kernel.take_stage %ring as "producer" : i64
      }
    }
  }
}
