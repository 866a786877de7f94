// RUN: fusile-opt %s --split-input-file --cpu x86-64-v3 -p expand-math | filecheck %s

// CHECK-LABEL: kernel.func "exp_is_a_polynomial"
// CHECK-NOT: math.exp
// CHECK: math.fma
// CHECK-NOT: math.exp
// CHECK: kernel.store
kernel.func "exp_is_a_polynomial" (%x: !kernel.ref<[], f32>) {
  %v = kernel.load %x[] : f32
  %r = math.exp %v : f32
  kernel.store %x[] = %r
}

// -----

// CHECK-LABEL: kernel.func "sqrt_is_an_instruction"
// CHECK: %r = math.sqrt %v : f32
kernel.func "sqrt_is_an_instruction" (%x: !kernel.ref<[], f32>) {
  %v = kernel.load %x[] : f32
  %r = math.sqrt %v : f32
  kernel.store %x[] = %r
}

// -----

// CHECK-LABEL: kernel.func "a_half_is_widened_and_rounded"
// CHECK: kernel.cast %v from f16 to f32
// CHECK-NEXT: arith.addf {{.*}} : f32
// CHECK-NEXT: from f32 to f16
kernel.func "a_half_is_widened_and_rounded" (%x: !kernel.ref<[], f16>) {
  %v = kernel.load %x[] : f16
  %r = arith.addf %v, %v : f16
  kernel.store %x[] = %r
}
