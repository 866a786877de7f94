// RUN: fusile-opt %s --split-input-file -p lower-foreach | filecheck %s

// Both accesses walk through the rows in order, so the axes join.
// CHECK-LABEL: kernel.func "dense"
// CHECK: kernel.parallel
// CHECK: %[[LENGTH:.*]] = arith.constant 15
// CHECK-NEXT: kernel.simd %[[LENGTH]]
kernel.func "dense" (%y: !kernel.ref<[5, 3], f32>, %x: !kernel.ref<[15], f32>) {
  %rows = kernel.index [5] : i64
  %columns = kernel.index [3] : i64
  kernel.foreach %rows, %columns (%i: i64, %j: i64) {
    %v = kernel.load %x flat [%i * 3 + %j] : f32
    kernel.store %y flat [%i * 3 + %j] = %v
  }
}

// -----

// CHECK-LABEL: kernel.func "transposed"
// CHECK: kernel.parallel
// CHECK: scf.for
// CHECK: %[[LENGTH:.*]] = arith.constant 3
// CHECK-NEXT: kernel.simd %[[LENGTH]]
kernel.func "transposed" (%y: !kernel.ref<[5, 3], f32>, %x: !kernel.ref<[15], f32>) {
  %rows = kernel.index [5] : i64
  %columns = kernel.index [3] : i64
  kernel.foreach %rows, %columns (%i: i64, %j: i64) {
    %v = kernel.load %x flat [%i + %j * 5] : f32
    kernel.store %y flat [%i * 3 + %j] = %v
  }
}
