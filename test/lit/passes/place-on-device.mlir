// RUN: fusile-opt %s --target sm_80 -p place-on-device | filecheck %s
// RUN: fusile-opt %s --target x86-64-v3 -p place-on-device | filecheck %s --check-prefix CPU

// CPU-NOT: kernel.grid

// The size stays on the host. The load moves to a thread, and its value waits in a cell.
// CHECK:      %n = kernel.index [n]
// CHECK-NEXT: %[[CELL:.*]] = kernel.scratch : !kernel.ref<[1], f32>
// CHECK:      kernel.grid
// CHECK-NEXT:   %first = kernel.load %x[0]
// CHECK-NEXT:   kernel.store %[[CELL]][0] = %first
// CHECK:      kernel.foreach %n
// CHECK-NEXT:   %[[AGAIN:.*]] = kernel.load %[[CELL]][0]
// CHECK-NEXT:   kernel.store %out[%i] = %[[AGAIN]]
kernel.func "fill" (%out: !kernel.ref<[n], f32>, %x: !kernel.ref<[1], f32>) {
  %n = kernel.index [n] : i64
  %first = kernel.load %x[0] : f32
  kernel.foreach %n (%i: i64) {
    kernel.store %out[%i] = %first
  }
}

// A branch on data takes its loop along.
// CHECK-LABEL: "maybe"
// CHECK:       kernel.grid
// CHECK-NEXT:    kernel.load %flag
// CHECK-NEXT:    scf.if
// CHECK-NEXT:      kernel.foreach
kernel.func "maybe" (%out: !kernel.ref<[n], i1>, %flag: !kernel.ref<[], i1>) {
  %n = kernel.index [n] : i64
  %wanted = kernel.load %flag[] : i1
  scf.if %wanted {
    kernel.foreach %n (%i: i64) {
      kernel.store %out[%i] = %wanted
    }
  }
}
