// RUN: fusile-opt %s --split-input-file --cpu x86-64-v3 -p vectorize | filecheck %s

// CHECK-LABEL: kernel.func "a_masked_tail"
// CHECK: scf.for %[[I:.*]] = 
// CHECK-NEXT: kernel.load %x flat [{{.*}}%[[I]] * 8{{.*}}] : vector<8xf32>
// CHECK: scf.if
// CHECK: kernel.load %x flat [{{.*}}] if %[[MASK:.*]] : vector<8xf32>
// CHECK-NEXT: kernel.store {{.*}} if %[[MASK]]
kernel.func "a_masked_tail" (%y: !kernel.ref<[n], f32>, %x: !kernel.ref<[n], f32>) {
  %count = kernel.index [n] : i64
  kernel.simd %count (%i: i64) {
    %v = kernel.load %x flat [%i] : f32
    kernel.store %y flat [%i] = %v
  }
}

// -----

// CHECK-LABEL: kernel.func "no_tail"
// CHECK: kernel.load {{.*}} vector<8xf32>
// CHECK-NOT: kernel.load
kernel.func "no_tail" (%y: !kernel.ref<[32], f32>, %x: !kernel.ref<[32], f32>) {
  %count = kernel.index [32] : i64
  kernel.simd %count (%i: i64) {
    %v = kernel.load %x flat [%i] : f32
    kernel.store %y flat [%i] = %v
  }
}

// -----

// CHECK-LABEL: kernel.func "a_branch_becomes_a_mask"
// CHECK: %[[MASK:.*]] = kernel.compare
// CHECK: %[[ANY:.*]] = kernel.any %[[MASK]]
// CHECK-NEXT: scf.if %[[ANY]]
// CHECK-NEXT: kernel.store {{.*}} if %[[MASK]]
kernel.func "a_branch_becomes_a_mask" (%y: !kernel.ref<[32], f32>, %x: !kernel.ref<[32], f32>) {
  %count = kernel.index [32] : i64
  kernel.simd %count (%i: i64) {
    %v = kernel.load %x flat [%i] : f32
    %is_number = arith.cmpf oeq, %v, %v : f32
    scf.if %is_number {
      kernel.store %y flat [%i] = %v
    }
  }
}

// -----

// CHECK-LABEL: kernel.func "a_body_with_its_own_memory_stays_scalar"
// CHECK: scf.for
// CHECK-NEXT: kernel.local
// CHECK-NEXT: kernel.load {{.*}} : f32
kernel.func "a_body_with_its_own_memory_stays_scalar" (%y: !kernel.ref<[32], f32>, %x: !kernel.ref<[32], f32>) {
  %count = kernel.index [32] : i64
  kernel.simd %count (%i: i64) {
    %tile = kernel.local : !kernel.ref<[1], f32>
    %v = kernel.load %x flat [%i] : f32
    kernel.store %y flat [%i] = %v
  }
}
