// RUN: fusile-opt %s --split-input-file -p keep-weights-narrow | filecheck %s

// CHECK-LABEL: graph.func "through_views"
// CHECK-NEXT: %w = graph.constant weights "w"
// CHECK-NEXT: [[T:%.*]] = graph.view %w (d0, d1) -> (d1, d0) : !graph.tensor<[64, 32], bf16>
// CHECK-NEXT: graph.matmul %x, [[T]] : !graph.tensor<[n, 32], f32>
graph.func "through_views" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[n, 64], f32>) {
  %w = graph.constant weights "w" : !graph.tensor<[32, 64], bf16>
  %f = graph.map %w : !graph.tensor<[32, 64], f32> (%p: bf16) {
    %r = kernel.cast %p from bf16 to f32 : f32
    graph.yield %r
  }
  %t = graph.view %f (d0, d1) -> (d1, d0) : !graph.tensor<[64, 32], f32>
  %y = graph.matmul %x, %t : !graph.tensor<[n, 32], f32>
  graph.output %y
}

// -----

// An input is not folded, so its cast is left to fusion.
// CHECK-LABEL: graph.func "no_weight"
// CHECK: graph.matmul %x, %f
graph.func "no_weight" inputs ["x", "w"] outputs ["y"] (%x: !graph.tensor<[n, 64], f32>, %w: !graph.tensor<[64, 32], f16>) {
  %f = graph.map %w : !graph.tensor<[64, 32], f32> (%p: f16) {
    %r = kernel.cast %p from f16 to f32 : f32
    graph.yield %r
  }
  %y = graph.matmul %x, %f : !graph.tensor<[n, 32], f32>
  graph.output %y
}
