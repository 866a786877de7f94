// RUN: %round-trip
builtin.module {
  graph.func "exchange" inputs ["x"] outputs ["got"] (%x: !graph.tensor<[n], f32>) {
    %sum = graph.collective "all_reduce" %x among 2 reduction "sum" : !graph.tensor<[n], f32>
    %all = graph.collective "all_gather" %sum among 2 : !graph.tensor<[2, n], f32>
    %sent = graph.collective "send" %all among 2 peer 1 : !graph.tensor<[0], f32>
    %got = graph.collective "recv" among 2 peer 1 : !graph.tensor<[n], f32>
    graph.output %got
  }
}
