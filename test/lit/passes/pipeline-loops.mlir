// RUN: fusile-opt %s --target sm_80 -p lower-layouts,pipeline-loops | fusile-opt | filecheck %s
// RUN: fusile-opt %s --target sm_80 -p 'lower-layouts,pipeline-loops{show=true}' | filecheck %s --check-prefix TABLE

// TABLE:      role part turn actions
// TABLE-NEXT: all prologue 0 load 0@0, commit
// TABLE-NEXT: all prologue 1 load 1@1, commit
// TABLE-NEXT: all steady 0 wait copies but 1, barrier, load 2@2, commit, compute 0@0
// TABLE-NEXT: all steady 1 wait copies but 1, barrier, load 3@0, commit, compute 1@1
// TABLE:      all drain 4 wait copies but 1, barrier, commit, compute 4@1
// TABLE-NEXT: all drain 5 barrier

// CHECK:      %[[BUFFERS:.*]] = kernel.shared : !kernel.ref<[96], f32>
// The prologue.
// CHECK:      scf.for
// CHECK:          kernel.store %[[BUFFERS]] {{.*}} asynchronous
// CHECK:        kernel.commit_copies
// The steady state.
// CHECK:      kernel.index [n - 2]
// CHECK:      scf.for
// CHECK-NEXT:   kernel.wait_for_copies 1
// CHECK-NEXT:   kernel.barrier
// CHECK-NOT:    scf.if
// CHECK:        kernel.store %[[BUFFERS]] {{.*}} asynchronous
// CHECK-NEXT:   kernel.commit_copies
// CHECK:        kernel.load %[[BUFFERS]]
// The drain.
// CHECK:      scf.for
// CHECK-NOT:    asynchronous
// CHECK:        kernel.load %[[BUFFERS]]
// CHECK:      kernel.barrier
// CHECK-NOT:  kernel.pipelined
kernel.func "reverse_rows" (%out: !kernel.ref<[n, 32], f32>, %x: !kernel.ref<[n, 32], f32>) {
  %n = kernel.index [n] : i64
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %threads = arith.constant 32 : i64
  kernel.grid %one, %one, %one, %threads, %one, %one (%a: i64, %b: i64, %c: i64, %t: i64, %y: i64, %z: i64) {
    scf.for %row = %zero to %n step %one : i64 {
      kernel.pipelined depth 3
      %staged = kernel.shared : !kernel.ref<[32], f32>
      %own = kernel.load %x[%row, %t] : f32
      kernel.store %staged[%t] = %own
      kernel.barrier
      %other = kernel.load %staged[31 - %t] : f32
      kernel.store %out[%row, %t] = %other
      kernel.barrier
    }
  }
}
