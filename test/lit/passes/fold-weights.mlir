// RUN: fusile-opt %s -p fold-weights | filecheck %s

// CHECK: graph.body "layer" (%x: !graph.tensor<[n, 2], f32>, %[[T:.*]]: !graph.tensor<[2, 2], f32>)
// CHECK-NEXT: graph.matmul %x, %[[T]]
// CHECK: %[[A:.*]] = graph.constant f32 [1.0, 3.0, 2.0, 4.0]
// CHECK-NEXT: graph.call %x, %[[A]] to "layer"
// CHECK-NEXT: %[[B:.*]] = graph.constant f32 [5.0, 7.0, 6.0, 8.0]
// CHECK-NEXT: graph.call %first, %[[B]] to "layer"
graph.body "layer" (%x: !graph.tensor<[n, 2], f32>, %w: !graph.tensor<[2, 2], f32>) {
  %t = graph.view %w (d0, d1) -> (d1, d0) : !graph.tensor<[2, 2], f32>
  %y = graph.matmul %x, %t : !graph.tensor<[n, 2], f32>
  graph.output %y
}
graph.func "layers" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[n, 2], f32>) {
  %a = graph.constant f32 [1.0, 2.0, 3.0, 4.0] : !graph.tensor<[2, 2], f32>
  %first = graph.call %x, %a to "layer" : !graph.tensor<[n, 2], f32>
  %b = graph.constant f32 [5.0, 6.0, 7.0, 8.0] : !graph.tensor<[2, 2], f32>
  %second = graph.call %first, %b to "layer" : !graph.tensor<[n, 2], f32>
  graph.output %second
}
