// RUN: fusile-opt %s --split-input-file -p merge-matmuls | filecheck %s

// A sibling with no bias gets -0, which changes no number.
// CHECK-LABEL: graph.func "siblings"
// CHECK: %[[W:.*]] = graph.constant f32 [1.0, 2.0, 5.0, 3.0, 4.0, 6.0] : !graph.tensor<[2, 3], f32>
// CHECK-NEXT: %[[P:.*]] = graph.matmul %x, %[[W]]
// CHECK-NEXT: graph.constant f32 [7.0, 8.0, -0.0]
// CHECK: %[[Y:.*]] = graph.map %[[P]]
// CHECK: %[[A:.*]] = graph.view %[[Y]] (d0, d1) -> (d0, d1) : !graph.tensor<[2, 2], f32>
// CHECK-NEXT: %[[B:.*]] = graph.view %[[Y]] (d0, d1) -> (d0, 2) : !graph.tensor<[2, 1], f32>
// CHECK-NEXT: graph.matmul %[[A]], %[[B]]
graph.func "siblings" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[2, 2], f32>) {
  %u = graph.constant f32 [1.0, 2.0, 3.0, 4.0] : !graph.tensor<[2, 2], f32>
  %product = graph.matmul %x, %u : !graph.tensor<[2, 2], f32>
  %bias = graph.constant f32 [7.0, 8.0] : !graph.tensor<[2], f32>
  %spread = graph.view %bias (d0, d1) -> (d1) : !graph.tensor<[2, 2], f32>
  %a = graph.map %product, %spread : !graph.tensor<[2, 2], f32> (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    graph.yield %r
  }
  %w = graph.constant f32 [5.0, 6.0] : !graph.tensor<[2, 1], f32>
  %b = graph.matmul %x, %w : !graph.tensor<[2, 1], f32>
  %y = graph.matmul %a, %b : !graph.tensor<[2, 1], f32>
  graph.output %y
}

// -----

// The product of the two is an epilogue now, and could not follow a slice.
// CHECK-LABEL: graph.func "gate"
// CHECK: graph.matmul %x, %u
// CHECK: graph.matmul %x, %w
graph.func "gate" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[n, 1], f32>) {
  %u = graph.constant f32 [1.0, 2.0] : !graph.tensor<[1, 2], f32>
  %w = graph.constant f32 [3.0, 4.0] : !graph.tensor<[1, 2], f32>
  %a = graph.matmul %x, %u : !graph.tensor<[n, 2], f32>
  %b = graph.matmul %x, %w : !graph.tensor<[n, 2], f32>
  %y = graph.map %a, %b : !graph.tensor<[n, 2], f32> (%p: f32, %q: f32) {
    %r = arith.mulf %p, %q : f32
    graph.yield %r
  }
  graph.output %y
}

// -----

// The first weight would be stored twice, and the second is no constant. The third has no sibling left.
// CHECK-LABEL: graph.func "weights_that_stay_apart"
// CHECK: graph.matmul %x, %shared
// CHECK-NEXT: graph.matmul %x, %given
// CHECK-NEXT: graph.matmul %x, %own
graph.func "weights_that_stay_apart" inputs ["x", "given"] outputs ["y", "z"] (
    %x: !graph.tensor<[2, 1], f32>, %given: !graph.tensor<[1, 2], f32>) {
  %shared = graph.constant f32 [1.0, 2.0] : !graph.tensor<[1, 2], f32>
  %own = graph.constant f32 [3.0, 4.0] : !graph.tensor<[1, 2], f32>
  %a = graph.matmul %x, %shared : !graph.tensor<[2, 2], f32>
  %b = graph.matmul %x, %given : !graph.tensor<[2, 2], f32>
  %c = graph.matmul %x, %own : !graph.tensor<[2, 2], f32>
  %y = graph.matmul %a, %b : !graph.tensor<[2, 2], f32>
  %z = graph.matmul %shared, %c : !graph.tensor<[1, 2], f32>
  graph.output %y, %z
}
