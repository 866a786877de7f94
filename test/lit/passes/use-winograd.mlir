// RUN: fusile-opt %s --target x86-64-v3 -p fold-constants,use-winograd | fusile-opt | filecheck %s
// RUN: fusile-opt %s --target sm_80 -p fold-constants,use-winograd | filecheck %s --check-prefix GPU

// GPU-NOT: winograd
// CHECK: %[[W:.*]] = graph.constant {{.*}} : !graph.tensor<[8, 8, 3, 3], f32>
// CHECK: %[[U:.*]] = graph.constant {{.*}} : !graph.tensor<[36, 8, 8], f32>
// CHECK-NEXT: graph.conv %x, %[[W]] winograd %[[U]] strides [1, 1]
// CHECK-NEXT: graph.conv %x, %[[W]] strides [2, 2]
// CHECK-NEXT: graph.conv %x, %v strides [1, 1]
graph.func "layers" inputs ["x", "v"] outputs ["a", "b", "c"] (%x: !graph.tensor<[n, 8, 34, 34], f32>, %v: !graph.tensor<[8, 8, 3, 3], f32>) {
  %row = graph.constant f32 [1.0, 2.0, 3.0] : !graph.tensor<[3], f32>
  %some = graph.view %row (d0, d1, d2, d3) -> (d3) : !graph.tensor<[1, 8, 3, 3], f32>
  %w = graph.concat %some, %some, %some, %some, %some, %some, %some, %some axis 0 : !graph.tensor<[8, 8, 3, 3], f32>
  %a = graph.conv %x, %w strides [1, 1] dilations [1, 1] padding [[0, 0], [0, 0]] groups 1 : !graph.tensor<[n, 8, 32, 32], f32>
  %b = graph.conv %x, %w strides [2, 2] dilations [1, 1] padding [[0, 0], [0, 0]] groups 1 : !graph.tensor<[n, 8, 16, 16], f32>
  %c = graph.conv %x, %v strides [1, 1] dilations [1, 1] padding [[0, 0], [0, 0]] groups 1 : !graph.tensor<[n, 8, 32, 32], f32>
  graph.output %a, %b, %c
}
