// RUN: fusile-opt %s --split-input-file --cpu x86-64-v3 -p select-kernels,block-channels | filecheck %s

// The input is copied into blocks, the layout goes through the map and its view, and the output stays row-major.
// CHECK-LABEL: graph.func "between_two_convolutions"
// CHECK-NEXT: %[[X:.*]] = graph.relayout %x : !graph.tensor<[1, 128, 3], f32, [1, [64, 2], 3] : [384, [1, 192], 64]>
// CHECK-NEXT: graph.conv %[[X]], %w {{.*}} : !graph.tensor<[1, 128, 3], f32, [1, [64, 2], 3] : [384, [1, 192], 64]>
// CHECK-NEXT: graph.view
// CHECK-NEXT: graph.map {{.*}} : !graph.tensor<[1, 128, 2], f32, [1, [64, 2], 2] : [256, [1, 128], 64]>
// CHECK-NOT: graph.relayout
// CHECK: graph.conv {{.*}} : !graph.tensor<[1, 128, 2], f32>
graph.func "between_two_convolutions" inputs ["x", "w"] outputs ["y"] (%x: !graph.tensor<[1, 128, 3], f32>, %w: !graph.tensor<[128, 128, 1], f32>) {
  %a = graph.conv %x, %w strides [1] dilations [1] padding [[0, 0]] groups 1 : !graph.tensor<[1, 128, 3], f32>
  %b = graph.view %a (d0, d1, d2) -> (0, d1, d2 + 1) : !graph.tensor<[1, 128, 2], f32>
  %c = graph.map %b : !graph.tensor<[1, 128, 2], f32> (%e: f32) {
    %f = arith.negf %e : f32
    graph.yield %f
  }
  %y = graph.conv %c, %w strides [1] dilations [1] padding [[0, 0]] groups 1 : !graph.tensor<[1, 128, 2], f32>
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "channels_that_are_already_last"
// CHECK-NOT: graph.relayout
// CHECK: graph.output
graph.func "channels_that_are_already_last" inputs ["x", "w"] outputs ["y"] (%x: !graph.tensor<[1, 3, 16], f32>, %w: !graph.tensor<[16, 16, 1], f32>) {
  %a = graph.view %x (d0, d1, d2) -> (0, d2, d1) : !graph.tensor<[1, 16, 3], f32>
  %y = graph.conv %a, %w strides [1] dilations [1] padding [[0, 0]] groups 1 : !graph.tensor<[1, 16, 3], f32>
  graph.output %y
}
