// RUN: fusile-opt %s --target sm_80 -p map-to-grid | filecheck %s
// RUN: fusile-opt %s --target x86-64-v3 -p map-to-grid | filecheck %s --check-prefix CPU

// CPU-NOT: kernel.grid

// CHECK:     kernel.index [(n + 255) floordiv 256]
// CHECK:     kernel.grid
// CHECK:       scf.if
// A parallel loop inside a task becomes a plain one.
// CHECK:         scf.for
// CHECK-NOT: kernel.parallel
kernel.func "indices" (%out: !kernel.ref<[n, n], i64>) {
  %n = kernel.index [n] : i64
  kernel.parallel %n (%i: i64) {
    kernel.parallel %n (%j: i64) {
      kernel.store %out[%i, %j] = %j
    }
  }
}
