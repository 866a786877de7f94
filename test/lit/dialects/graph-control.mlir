// RUN: %round-trip
builtin.module {
  graph.body "same" (%x: !graph.tensor<[n], f32>) {
    graph.output %x
  }
  graph.body "twice" (%x: !graph.tensor<[n], f32>) {
    %both = graph.concat %x, %x axis 0 : !graph.tensor<[n * 2], f32>
    graph.output %both
  }
  graph.body "nothing" () {
    graph.output
  }
  // It carries a value that grows, stacks a row, and binds the condition for the next iteration.
  graph.body "step" (%so_far: !graph.tensor<[length], f32>, %x: !graph.tensor<[n], f32>, %flags: !graph.tensor<[8], i1>) {
    %longer = graph.concat %so_far, %x axis 0 : !graph.tensor<[length + n], f32>
    %flag = graph.view %flags () -> (i) : !graph.tensor<[], i1>
    graph.sizes %flag binds [more]
    graph.output %longer, %x
  }
  graph.func "control" inputs ["x", "counts", "flags"] outputs ["chosen", "last", "rows"] (%x: !graph.tensor<[n], f32>, %counts: !graph.tensor<[2], i64>, %flags: !graph.tensor<[8], i1>) {
    graph.sizes %counts binds [k, m] at_most [n, 8]
    graph.call to "nothing"
    %called = graph.call %x to "twice" : !graph.tensor<[n * 2], f32>
    %chosen = graph.if k - 2 with %x then "same" else "twice" binds [either] : !graph.tensor<[either], f32>
    %last, %rows = graph.while 1 with %x, %x, %flags carrying 1 counter i at_most m do "step" again more binds [length] : !graph.tensor<[length], f32>, !graph.tensor<[i, n], f32>
    graph.output %chosen, %last, %rows
  }
}
