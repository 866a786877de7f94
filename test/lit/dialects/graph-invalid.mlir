// RUN: fusile-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: %later is used where it is not defined
graph.func "use_before_definition" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %y = graph.view %later (d0) -> (d0) : !graph.tensor<[4], f32>
  %later = graph.view %x (d0) -> (d0) : !graph.tensor<[4], f32>
  graph.output %y
}

// -----

// MLIR's own ops parse with any operand, so here the verifier must see it.
// CHECK: arith.addf: an operand is used where it is not defined
graph.func "dominance" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %y = graph.map %x : !graph.tensor<[4], f32> (%p: f32) {
    %r = arith.addf %p, %later : f32
    %later = arith.negf %p : f32
    graph.yield %r
  }
  graph.output %y
}

// -----

// CHECK: graph.map: needs one shape throughout
graph.func "map" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %y = graph.map %x : !graph.tensor<[5], f32> (%p: f32) {
    %r = math.exp %p : f32
    graph.yield %r
  }
  graph.output %y
}

// -----

// CHECK: graph.reduce: expected a result of type float32[1]
graph.func "reduce" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %y = graph.reduce %x axis 0 identity [0.0] : !graph.tensor<[], f32> (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    graph.yield %r
  }
  graph.output %y
}

// -----

// CHECK: graph.view: the index map must take 1 coordinates to 1
graph.func "view" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %y = graph.view %x (d0) -> (d0, 0) : !graph.tensor<[4], f32>
  graph.output %y
}

// -----

// CHECK: d1 is not one of the index map's parameters
graph.func "parameter" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %y = graph.view %x (d0) -> (d1) : !graph.tensor<[4], f32>
  graph.output %y
}

// -----

// CHECK: graph.gather: needs an index per element
graph.func "gather" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %y = graph.gather %x, %x (d0, d1) -> (d1) : !graph.tensor<[4], f32>
  graph.output %y
}

// -----

// CHECK: graph.concat: the sizes do not add up
graph.func "concat" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %y = graph.concat %x, %x axis 0 : !graph.tensor<[9], f32>
  graph.output %y
}

// -----

// CHECK: graph.matmul: float32[2, 3] @ float32[2, 3] is not float32[2, 3]
graph.func "matmul" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[2, 3], f32>) {
  %y = graph.matmul %x, %x : !graph.tensor<[2, 3], f32>
  graph.output %y
}

// -----

// CHECK: graph.constant: 2 elements of float32 do not make a float32[3]
graph.func "constant" inputs [] outputs ["y"] () {
  %y = graph.constant f32 [1.0, 2.0] : !graph.tensor<[3], f32>
  graph.output %y
}

// -----

// CHECK: overlaps itself or leaves gaps
graph.func "layout" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %y = graph.relayout %x : !graph.tensor<[4], f32, [4] : [2]>
  graph.output %x
}

// -----

// CHECK: graph.func: needs one name for each output
graph.func "outputs" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  graph.output %x, %x
}

// -----

// CHECK: graph.scan: cannot combine int32 by logaddexp
graph.func "scan" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], i32>) {
  %y = graph.scan %x axis 0 by "logaddexp" : !graph.tensor<[4], i32>
  graph.output %y
}

// -----

// CHECK: graph.scatter: needs an i64 position for each update
graph.func "scatter" inputs ["x", "at"] outputs ["y"] (%x: !graph.tensor<[4], f32>, %at: !graph.tensor<[3], i64>) {
  %y = graph.scatter %x, %x at %at axis 0 : !graph.tensor<[4], f32>
  graph.output %y
}

// -----

// CHECK: graph.argsort: int64[5] cannot hold positions in float32[4]
graph.func "argsort" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %y = graph.argsort %x axis 0 : !graph.tensor<[5], i64>
  graph.output %y
}

// -----

// CHECK: graph.search: needs a vector of the values' dtype
graph.func "search" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4, 1], f32>) {
  %y = graph.search %x for %x : !graph.tensor<[4, 1], i64>
  graph.output %y
}

// -----

// CHECK: graph.attention: pages need lengths
graph.func "attention" inputs ["x", "pages"] outputs ["y"] (%x: !graph.tensor<[1, 2, 3, 4], f32>, %pages: !graph.tensor<[1, 1], i32>) {
  %y = graph.attention %x, %x, %x, %pages given ["pages"] : !graph.tensor<[1, 2, 3, 4], f32>
  graph.output %y
}
