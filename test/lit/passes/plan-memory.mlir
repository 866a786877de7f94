// RUN: fusile-opt %s --split-input-file -p plan-memory | filecheck %s

// %c takes the place of %a, which is dead by then. %b is alive with both.
// CHECK-LABEL: host.program "chain"
// CHECK: host.workspace 128
// CHECK-NEXT: host.slice at 0
// CHECK: host.slice at 64
// CHECK: host.slice at 0
host.program "chain" () {
  %a = host.alloc : !kernel.ref<[16], f32>
  %b = host.alloc : !kernel.ref<[16], f32>
  host.launch "step" %b, %a covers []
  %c = host.alloc : !kernel.ref<[16], f32>
  host.launch "step" %c, %b covers []
}
kernel.func "step" (%out: !kernel.ref<[16], f32>, %in: !kernel.ref<[16], f32>) {
}

// -----

// CHECK-LABEL: host.program "symbolic"
// CHECK: host.workspace n * 64
// CHECK-NEXT: host.slice at 0
host.program "symbolic" () {
  %x = host.input 0 "x" : !kernel.ref<[n], f32>
  host.bind n = %x axis 0
  %a = host.alloc : !kernel.ref<[n, 16], f32>
}
