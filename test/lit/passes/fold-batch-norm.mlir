// RUN: fusile-opt %s -p fold-batch-norm | filecheck %s

// CHECK: %[[W:.*]] = graph.constant f32 [3.0, 8.0] : !graph.tensor<[2, 1, 1], f32>
// CHECK-NEXT: %[[Y:.*]] = graph.conv %x, %[[W]]
// CHECK-NEXT: graph.constant f32 [3.0, 4.0]
// CHECK-NEXT: %[[B:.*]] = graph.view
// CHECK-NEXT: graph.map %[[Y]], %[[B]]
// CHECK-NOT: arith.mulf
graph.func "scale_and_shift" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[1, 1, 5], f32>) {
  %w = graph.constant f32 [1.0, 2.0] : !graph.tensor<[2, 1, 1], f32>
  %a = graph.conv %x, %w strides [1] dilations [1] padding [[0, 0]] groups 1 : !graph.tensor<[1, 2, 5], f32>
  %terms = graph.constant f32 [3.0, 4.0] : !graph.tensor<[2], f32>
  %spread = graph.view %terms (d0, d1, d2) -> (d1) : !graph.tensor<[1, 2, 5], f32>
  %b = graph.map %a, %spread : !graph.tensor<[1, 2, 5], f32> (%p: f32, %q: f32) {
    %r = arith.mulf %p, %q : f32
    graph.yield %r
  }
  %y = graph.map %b, %spread : !graph.tensor<[1, 2, 5], f32> (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    graph.yield %r
  }
  graph.output %y
}
