// RUN: fusile-opt %s --split-input-file -p lower-layouts | filecheck %s

// CHECK-LABEL: kernel.func "offsets"
// CHECK: kernel.load %x flat [%i]
// CHECK-NEXT: kernel.store %y flat [%i * n + 2]
kernel.func "offsets" (%y: !kernel.ref<[12, n], f32>, %x: !kernel.ref<[3, 4], f32>) {
  %count = kernel.index [12] : i64
  kernel.parallel %count (%i: i64) {
    %v = kernel.load %x[%i floordiv 4, %i mod 4] : f32
    kernel.store %y[%i, 2] = %v
  }
}

// -----

// CHECK-LABEL: kernel.func "panels"
// CHECK-NEXT: kernel.load %x flat [lane + 40]
kernel.func "panels" (%y: !kernel.ref<[8], f32>, %x: !kernel.ref<[4, 16], f32, [4, [8, 2]] : [8, [1, 32]]>) {
  %v = kernel.load %x[1, lane + 8] : vector<8xf32>
  kernel.store %y[lane] = %v
}
