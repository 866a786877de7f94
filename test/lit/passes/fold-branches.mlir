// RUN: fusile-opt %s -p fold-branches | filecheck %s

// The first condition is a constant, so its arm is inlined and its size is that arm's. The second stays.
// CHECK-NOT: graph.body "twice"
// CHECK: graph.func
// CHECK-NEXT: %[[BOTH:.*]] = graph.concat %x, %x axis 0 : !graph.tensor<[n * 2], f32>
// CHECK-NEXT: graph.sizes %flag binds [unknown]
// CHECK-NEXT: %kept = graph.if unknown with %x then "same" else "same"
// CHECK-NEXT: graph.output %[[BOTH]], %kept
graph.body "same" (%x: !graph.tensor<[n], f32>) {
  graph.output %x
}
graph.body "twice" (%x: !graph.tensor<[n], f32>) {
  %both = graph.concat %x, %x axis 0 : !graph.tensor<[n * 2], f32>
  graph.output %both
}
graph.func "branches" inputs ["x", "flag"] outputs ["folded", "kept"] (%x: !graph.tensor<[n], f32>, %flag: !graph.tensor<[], i1>) {
  %no = graph.constant i1 [false] : !graph.tensor<[], i1>
  graph.sizes %no binds [known]
  %folded = graph.if known with %x then "same" else "twice" binds [k] : !graph.tensor<[k], f32>
  graph.sizes %flag binds [unknown]
  %kept = graph.if unknown with %x then "same" else "same" : !graph.tensor<[n], f32>
  graph.output %folded, %kept
}
