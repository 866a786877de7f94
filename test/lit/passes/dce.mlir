// RUN: fusile-opt %s --split-input-file -p dce | filecheck %s

// CHECK-LABEL: graph.func "tensors"
// CHECK-NEXT: graph.assert
// CHECK-NEXT: graph.write
// CHECK-NEXT: graph.output
graph.func "tensors" inputs ["x", "state"] outputs ["y"] (%x: !graph.tensor<[n], f32>, %state: !graph.buffer<[n], f32>) {
  graph.assert 1 "<=" n else "x is empty" []
  %old = graph.read %state : !graph.tensor<[n], f32>
  %unused = graph.map %old : !graph.tensor<[n], f32> (%p: f32) {
    %r = math.exp %p : f32
    graph.yield %r
  }
  graph.write %x into %state (d0) -> (d0)
  graph.output %x
}

// -----

// CHECK-LABEL: kernel.func "scalars"
// CHECK-NEXT: %kept = kernel.load
// CHECK-NEXT: kernel.store
kernel.func "scalars" (%x: !kernel.ref<[4], f32>) {
  %dead = kernel.load %x[0] : f32
  %unused = arith.negf %dead : f32
  %kept = kernel.load %x[1] : f32
  kernel.store %x[2] = %kept
}
