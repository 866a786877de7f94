// RUN: fusile-opt %s -p recognize-attention | filecheck %s

// Each of these edits makes it something that must be left alone.
// The weights, or the scores, have another use:
// RUN: sed 's/graph.output %y, %q/graph.output %y, %weights/' %s | fusile-opt -p recognize-attention | filecheck %s --check-prefix LEFT
// RUN: sed 's/graph.output %y, %q/graph.output %y, %%scaled/' %s | fusile-opt -p recognize-attention | filecheck %s --check-prefix LEFT
// It is no softmax:
// RUN: sed 's/math.exp/math.tanh/' %s | fusile-opt -p recognize-attention | filecheck %s --check-prefix LEFT
// RUN: sed 's/reduce %%powers/reduce %%scores/' %s | fusile-opt -p recognize-attention | filecheck %s --check-prefix LEFT
// RUN: sed 's/%%total (d0, d1, d2) -> (d0, d1, 0)/%%total (d0, d1, d2) -> (0, d1, 0)/' %s | fusile-opt -p recognize-attention | filecheck %s --check-prefix LEFT
// The scale would make the queries overflow:
// RUN: sed 's/constant 0.125/constant 1.0e+30/' %s | fusile-opt -p recognize-attention | filecheck %s --check-prefix LEFT

// LEFT-NOT: graph.attention
// LEFT: graph.matmul %q, %kt
// LEFT-NOT: graph.attention
// LEFT: graph.matmul %weights, %v

// The mask is cut down to one head and one query, and a row of -inf still gives NaN.
// CHECK-NOT: graph.matmul
// CHECK: %[[MASK:.*]] = graph.view %keep {{.*}} : !graph.tensor<[1, 1, min(m, 1), n], i1>
// CHECK-NEXT: graph.attention {{.*}}, %[[MASK]] given ["mask"] scale 0.125 fill -10000.0 guard "none" : !graph.tensor<[1, 2, m, 4], f32>
// CHECK-NEXT: graph.view {{.*}} : !graph.tensor<[2, m, 4], f32>
// CHECK-NEXT: graph.output
graph.func "spelled_out" inputs ["q", "k", "v", "keep"] outputs ["y", "other"] (
    %q: !graph.tensor<[2, m, 8], f32>, %k: !graph.tensor<[2, n, 8], f32>, %v: !graph.tensor<[2, n, 4], f32>,
    %keep: !graph.tensor<[n], i1>) {
  %kt = graph.view %k (d0, d1, d2) -> (d0, d2, d1) : !graph.tensor<[2, 8, n], f32>
  %products = graph.matmul %q, %kt : !graph.tensor<[2, m, n], f32>
  %scaled = graph.map %products : !graph.tensor<[2, m, n], f32> (%a: f32) {
    %scale = arith.constant 0.125 : f32
    %r = arith.mulf %a, %scale : f32
    graph.yield %r
  }
  %mask = graph.view %keep (d0, d1, d2) -> (d2) : !graph.tensor<[2, m, n], i1>
  %scores = graph.map %mask, %scaled : !graph.tensor<[2, m, n], f32> (%a: i1, %b: f32) {
    %fill = arith.constant -10000.0 : f32
    %r = arith.select %a, %b, %fill : f32
    graph.yield %r
  }
  %peak = graph.reduce %scores axis 2 identity [-inf] : !graph.tensor<[2, m, 1], f32> (%a: f32, %b: f32) {
    %r = arith.maximumf %a, %b : f32
    graph.yield %r
  }
  %peaks = graph.view %peak (d0, d1, d2) -> (d0, d1, 0) : !graph.tensor<[2, m, n], f32>
  %gaps = graph.map %scores, %peaks : !graph.tensor<[2, m, n], f32> (%a: f32, %b: f32) {
    %r = arith.subf %a, %b : f32
    graph.yield %r
  }
  %powers = graph.map %gaps : !graph.tensor<[2, m, n], f32> (%a: f32) {
    %r = math.exp %a : f32
    graph.yield %r
  }
  %total = graph.reduce %powers axis 2 identity [0.0] : !graph.tensor<[2, m, 1], f32> (%a: f32, %b: f32) {
    %r = arith.addf %a, %b : f32
    graph.yield %r
  }
  %totals = graph.view %total (d0, d1, d2) -> (d0, d1, 0) : !graph.tensor<[2, m, n], f32>
  %weights = graph.map %powers, %totals : !graph.tensor<[2, m, n], f32> (%a: f32, %b: f32) {
    %r = arith.divf %a, %b : f32
    graph.yield %r
  }
  %y = graph.matmul %weights, %v : !graph.tensor<[2, m, 4], f32>
  graph.output %y, %q
}
