// RUN: fusile-opt %s --split-input-file --load %S/ops.py --verify-diagnostics -p select-kernels,form-fusions,outline-kernels,bufferize | filecheck %s

// CHECK-LABEL: host.program "two_steps"
// CHECK-NEXT: %[[X:.*]] = host.input 0 "x"
// CHECK-NEXT: host.bind n = %[[X]] axis 0
// CHECK-NEXT: %[[Y:.*]] = host.output 0 "y"
// CHECK-NEXT: %[[MIDDLE:.*]] = host.alloc : !kernel.ref<[n], f32>
// CHECK-NEXT: host.launch "custom" %[[MIDDLE]], %[[X]]
// CHECK-NEXT: host.launch "custom" %[[Y]], %[[MIDDLE]]
graph.func "two_steps" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[n], f32>) {
  %a = graph.custom "running_sum" %x : !graph.tensor<[n], f32>
  %y = graph.custom "running_sum" %a : !graph.tensor<[n], f32>
  graph.output %y
}

// -----

// A buffer is read where it lies, and its size is checked.
// CHECK-LABEL: host.program "buffer"
// CHECK-NEXT: %[[STATE:.*]] = host.input 0 "state" mutable
// CHECK: host.assert {{.*}} "==" 4
// CHECK-NOT: host.alloc
// CHECK: host.launch {{.*}}, %[[STATE]]
graph.func "buffer" inputs ["state"] outputs ["y"] (%state: !graph.buffer<[4], f32>) {
  %old = graph.read %state : !graph.tensor<[4], f32>
  %y = graph.map %old : !graph.tensor<[4], f32> (%p: f32) {
    %r = math.exp %p : f32
    graph.yield %r
  }
  graph.output %y
}

// -----

// CHECK: error: bufferize needs each output to be a fusion's own result
graph.func "without_insert_copies" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  graph.output %x
}
