// RUN: %round-trip
builtin.module {
  kernel.func "warp" (%x: !kernel.ref<[16, 16], bf16>, %sums: !kernel.ref<[64], f32>) {
    %one = kernel.index [1] : i64
    %warp = kernel.index [32] : i64
    kernel.grid %one, %one, %one, %warp, %one, %one (%block_x: i64, %block_y: i64, %block_z: i64, %t: i64, %y: i64, %z: i64) {
      %tile = kernel.shared : !kernel.ref<[16, 16], bf16>
      %vector = kernel.load %x flat [%t * 8 + lane] : vector<8xbf16>
      kernel.store %tile flat [%t * 8 + lane] = %vector asynchronous
      kernel.commit_copies
      kernel.wait_for_copies 0
      kernel.barrier
      %a, %b, %c, %d = kernel.load_matrices %tile flat [%t * 8] : vector<2xbf16>, vector<2xbf16>, vector<2xbf16>, vector<2xbf16>
      %e, %f, %g, %h = kernel.load_matrices %tile[%t, 0] transposed : vector<2xbf16>, vector<2xbf16>, vector<2xbf16>, vector<2xbf16>
      %pair = kernel.load %sums[%t * 2 + lane] : vector<2xf32>
      %upper, %lower = kernel.mma %a, %b, %c, %d, %e, %f, %pair, %pair : vector<2xf32>, vector<2xf32>
    }
  }
}
