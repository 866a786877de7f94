// RUN: fusile-opt %s --split-input-file -p split-reductions | filecheck %s

// CHECK-LABEL: graph.func "one_long_row"
// CHECK-NEXT: graph.view %x (d0, d1) -> (d0 * 16384 + d1) : !graph.tensor<[64, 16384], f32>
// CHECK-NEXT: graph.reduce {{.*}} axis 1 {{.*}} !graph.tensor<[64, 1], f32>
// CHECK: graph.reduce {{.*}} axis 0 {{.*}} !graph.tensor<[1], f32>
graph.func "one_long_row" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[1048576], f32>) {
  %y = graph.reduce %x axis 0 identity [0.0] : !graph.tensor<[1], f32> (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    graph.yield %r
  }
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "enough_rows"
// CHECK-NEXT: graph.reduce %x
graph.func "enough_rows" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[64, 1048576], f32>) {
  %y = graph.reduce %x axis 1 identity [0.0] : !graph.tensor<[64, 1], f32> (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    graph.yield %r
  }
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "short_row"
// CHECK-NEXT: graph.reduce %x
graph.func "short_row" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4096], f32>) {
  %y = graph.reduce %x axis 0 identity [0.0] : !graph.tensor<[1], f32> (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    graph.yield %r
  }
  graph.output %y
}
