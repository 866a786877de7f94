// RUN: fusile-opt %s --split-input-file -p canonicalize | filecheck %s

// CHECK-LABEL: graph.func "views_merge"
// CHECK-NEXT: graph.view %x (d0) -> (d0, 2)
// CHECK-NEXT: graph.output
graph.func "views_merge" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[n, 4], f32>) {
  %t = graph.view %x (d0, d1) -> (d1, d0) : !graph.tensor<[4, n], f32>
  %y = graph.view %t (d0) -> (2, d0) : !graph.tensor<[n], f32>
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "views_cancel"
// CHECK-NEXT: graph.output %x
graph.func "views_cancel" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[n, 4], f32>) {
  %flat = graph.view %x (d0) -> (d0 floordiv 4, d0 mod 4) : !graph.tensor<[n * 4], f32>
  %y = graph.view %flat (d0, d1) -> (d0 * 4 + d1) : !graph.tensor<[n, 4], f32>
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "a_square_transpose_stays"
// CHECK-NEXT: graph.view %x (d0, d1) -> (d1, d0)
graph.func "a_square_transpose_stays" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4, 4], f32>) {
  %y = graph.view %x (d0, d1) -> (d1, d0) : !graph.tensor<[4, 4], f32>
  graph.output %y
}

// -----

// The number moves into the region. The product stays, since x may be NaN.
// CHECK-LABEL: graph.func "times_zero"
// CHECK-NEXT: graph.map %x :
// CHECK-NEXT: %[[ZERO:.*]] = arith.constant 0.0
// CHECK-NEXT: arith.mulf %p, %[[ZERO]]
graph.func "times_zero" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %c = graph.constant f32 [0.0] : !graph.tensor<[], f32>
  %zeros = graph.view %c (d0) -> () : !graph.tensor<[4], f32>
  %y = graph.map %x, %zeros : !graph.tensor<[4], f32> (%p: f32, %q: f32) {
    %r = arith.mulf %p, %q : f32
    graph.yield %r
  }
  graph.output %y
}
