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

// -----

// What folds outside a loop is a constant inside it, unless the loop carries it.
// CHECK-LABEL: graph.body "step" ({{[^%]*%[^%]*}}) {
// CHECK-NEXT: graph.constant f32 [1.0, 2.0]
// CHECK-LABEL: graph.func "into_bodies"
// CHECK-NEXT: [[START:%.*]] = graph.constant f32 [1.0, 2.0]
// CHECK-NEXT: graph.while 1 with [[START]] carrying 1
graph.body "step" (%x: !graph.tensor<[2], f32>, %w: !graph.tensor<[2], f32>) {
  %y = graph.map %x, %w : !graph.tensor<[2], f32> (%p: f32, %q: f32) {
    %r = arith.mulf %p, %q : f32
    graph.yield %r
  }
  graph.output %y
}
graph.func "into_bodies" inputs [] outputs ["y"] () {
  %a = graph.constant f32 [1.0] : !graph.tensor<[1], f32>
  %b = graph.constant f32 [2.0] : !graph.tensor<[1], f32>
  %c = graph.concat %a, %b axis 0 : !graph.tensor<[2], f32>
  %y = graph.while 1 with %c, %c carrying 1 counter i at_most 3 do "step" again 1 : !graph.tensor<[2], f32>
  graph.output %y
}
