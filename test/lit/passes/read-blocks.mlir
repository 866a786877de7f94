// RUN: fusile-opt %s -p read-blocks | filecheck %s

// CHECK-NOT: graph.decode %
// CHECK: %[[Y:.*]] = graph.decoded_matmul %x, %blocks from "q4_0" : !graph.tensor<[n, 8], f32>
// CHECK: %[[BYTES:.*]] = graph.gather %blocks, %{{.*}} : !graph.tensor<[n, 18], ui8>
// CHECK-NEXT: %[[ROWS:.*]] = graph.decode %[[BYTES]] from "q4_0" : !graph.tensor<[n, 32], f32>
// CHECK-NEXT: graph.output %[[Y]], %[[ROWS]]
graph.func "tied" inputs ["x", "ids", "blocks"] outputs ["y", "rows"] (%x: !graph.tensor<[n, 32], f32>, %ids: !graph.tensor<[n], i64>, %blocks: !graph.tensor<[8, 18], ui8>) {
  %w = graph.decode %blocks from "q4_0" : !graph.tensor<[8, 32], f32>
  %t = graph.view %w (d0, d1) -> (d1, d0) : !graph.tensor<[32, 8], f32>
  %y = graph.matmul %x, %t : !graph.tensor<[n, 8], f32>
  %index = graph.view %ids (d0, d1) -> (d0) : !graph.tensor<[n, 32], i64>
  %rows = graph.gather %w, %index (d0, d1, d2) -> (d2, d1) : !graph.tensor<[n, 32], f32>
  graph.output %y, %rows
}
