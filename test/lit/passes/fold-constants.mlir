// RUN: fusile-opt %s --split-input-file -p fold-constants | filecheck %s

// CHECK-LABEL: graph.func "folds"
// CHECK-NEXT: graph.constant f32 [-1.0, -0.0]
// CHECK-NEXT: graph.output
graph.func "folds" inputs [] outputs ["y"] () {
  %c = graph.constant f32 [1.0, 0.0] : !graph.tensor<[2], f32>
  %y = graph.map %c : !graph.tensor<[2], f32> (%p: f32) {
    %r = arith.negf %p : f32
    graph.yield %r
  }
  graph.output %y
}

// -----

// Folding works in the tensor's own type.
// CHECK-LABEL: graph.func "wraps"
// CHECK-NEXT: graph.constant i8 [-56]
graph.func "wraps" inputs [] outputs ["y"] () {
  %c = graph.constant i8 [100] : !graph.tensor<[1], i8>
  %y = graph.map %c : !graph.tensor<[1], i8> (%p: i8) {
    %r = arith.addi %p, %p : i8
    graph.yield %r
  }
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "a_broadcast_stays"
// CHECK-NEXT: graph.constant f32 [1.0, 2.0]
// CHECK-NEXT: graph.view
graph.func "a_broadcast_stays" inputs [] outputs ["y"] () {
  %c = graph.constant f32 [1.0, 2.0] : !graph.tensor<[2], f32>
  %y = graph.view %c (d0, d1) -> (d1) : !graph.tensor<[4096, 2], f32>
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "absent_weights_stay"
// CHECK-NEXT: graph.constant weights "w"
// CHECK-NEXT: graph.map
graph.func "absent_weights_stay" inputs [] outputs ["y"] () {
  %c = graph.constant weights "w" : !graph.tensor<[2], f32>
  %y = graph.map %c : !graph.tensor<[2], f32> (%p: f32) {
    %r = arith.negf %p : f32
    graph.yield %r
  }
  graph.output %y
}
