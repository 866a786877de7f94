// RUN: fusile-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: %v is used where it is not defined
kernel.func "escapes" (%x: !kernel.ref<[4], f32>) {
  %n = kernel.index [4] : i64
  kernel.parallel %n (%i: i64) {
    %v = kernel.load %x[%i] : f32
  }
  kernel.store %x[0] = %v
}

// -----

// CHECK: arith.negf: an operand is used where it is not defined
kernel.func "dominance" (%x: !kernel.ref<[4], f32>) {
  %n = kernel.index [4] : i64
  kernel.parallel %n (%i: i64) {
    %w = arith.negf %v : f32
  }
  %v = kernel.load %x[0] : f32
}

// -----

// CHECK: kernel.load: an operand is used where it is not defined
%n = kernel.index [1] : i64
kernel.func "isolated" (%x: !kernel.ref<[4], f32>) {
  %v = kernel.load %x[%n] : f32
}

// -----

// CHECK: kernel.load: expected 1 coordinates
kernel.func "rank" (%x: !kernel.ref<[4], f32>) {
  %v = kernel.load %x[0, 0] : f32
}

// -----

// CHECK: kernel.load: expected float32 elements
kernel.func "dtype" (%x: !kernel.ref<[4], f32>) {
  %v = kernel.load %x[0] : i32
}

// -----

// CHECK: kernel.load: `lane` needs a vector type
kernel.func "lane" (%x: !kernel.ref<[4], f32>) {
  %v = kernel.load %x[lane] : f32
}

// -----

// CHECK: kernel.store: the mask does not fit
kernel.func "mask" (%x: !kernel.ref<[4], f32>) {
  %v = kernel.load %x[lane] : vector<4xf32>
  kernel.store %x[lane] = %v if %v
}

// -----

// CHECK: kernel.local: needs a static shape
kernel.func "local" (%x: !kernel.ref<[4], f32>) {
  %tile = kernel.local : !kernel.ref<[n], f32>
}
