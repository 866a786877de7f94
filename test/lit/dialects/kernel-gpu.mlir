// RUN: %round-trip
builtin.module {
  kernel.func "threads" (%out: !kernel.ref<[n], i32>) {
    %n = kernel.index [n] : i64
    kernel.grid %n, %n, %n, %n, %n, %n (%block_x: i64, %block_y: i64, %block_z: i64, %x: i64, %y: i64, %z: i64) {
      %tile = kernel.shared : !kernel.ref<[32], i32>
      %rest = kernel.shared aliased : !kernel.ref<[n], i32>
      %word = kernel.load %tile[%x] : i32
      %flag = kernel.cast %word from i32 to i1 : i1
      kernel.barrier
      kernel.barrier warp %word
      kernel.fence "device"
      %moved = kernel.shuffle "xor" %word, %word among %word : i32
      %votes = kernel.ballot %flag among %word : i32
      %one = arith.constant 1.000000e+00 : f32
      %two = kernel.fast_exp2 %one : f32
      kernel.print "thread %lld\0A" %x
    }
  }
}
