// RUN: fusile-opt %s -p hoist-from-calls | filecheck %s

// The product of the shared operand moves, after the check that guards it. Cheap work stays, and so does work on %x.
// CHECK: graph.body "layer" ({{.*}}, %[[SQUARE:[0-9a-z_]+]]: !graph.tensor<[2, 2], f32>) {
// CHECK-NEXT: graph.assert 2 "<=" m
// CHECK-NEXT: %negated = graph.map %[[SQUARE]]
// CHECK: graph.matmul %x, %negated
// CHECK: graph.func
// CHECK-NEXT: graph.assert 2 "<=" m
// CHECK-NEXT: %[[TOP:.*]] = graph.view %w
// CHECK-NEXT: %[[ONCE:.*]] = graph.matmul %[[TOP]], %[[TOP]]
// CHECK-NEXT: graph.call %x, %w, %[[ONCE]] to "layer"
// CHECK-NEXT: graph.call %first, %w, %[[ONCE]] to "layer"
graph.body "layer" (%x: !graph.tensor<[n, 2], f32>, %w: !graph.tensor<[m, 2], f32>) {
  graph.assert 2 "<=" m else "too few rows" []
  %top = graph.view %w (d0, d1) -> (d0, d1) : !graph.tensor<[2, 2], f32>
  %square = graph.matmul %top, %top : !graph.tensor<[2, 2], f32>
  %negated = graph.map %square : !graph.tensor<[2, 2], f32> (%element: f32) {
    %result = arith.negf %element : f32
    graph.yield %result
  }
  %y = graph.matmul %x, %negated : !graph.tensor<[n, 2], f32>
  graph.output %y
}
graph.func "layers" inputs ["x", "w"] outputs ["y"] (%x: !graph.tensor<[n, 2], f32>, %w: !graph.tensor<[m, 2], f32>) {
  %first = graph.call %x, %w to "layer" : !graph.tensor<[n, 2], f32>
  %second = graph.call %first, %w to "layer" : !graph.tensor<[n, 2], f32>
  graph.output %second
}
