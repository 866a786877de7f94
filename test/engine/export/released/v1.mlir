builtin.module {
  graph.func "v1" inputs ["x", "bias", "total"] outputs ["y"] (%0: !graph.tensor<[n, 3], f32>, %1: !graph.tensor<[2], f32>, %2: !graph.buffer<[2], f32>) {
    graph.default %1 = f32 [10.0, 20.0]
    %3 = graph.read %2 : !graph.tensor<[2], f32>
    %4 = graph.map %3, %1 : !graph.tensor<[2], f32> (%5: f32, %6: f32) {
      %7 = arith.addf %5, %6 : f32
      graph.yield %7
    }
    graph.write %4 into %2 (d0) -> (d0)
    %5 = graph.constant f32 [1.0, 2.0, -3.0, 4.0, 5.0, 6.0] : !graph.tensor<[3, 2], f32>
    %6 = graph.matmul %0, %5 : !graph.tensor<[n, 2], f32>
    %7 = graph.view %1 (d0, d1) -> (d1) : !graph.tensor<[n, 2], f32>
    %8 = graph.map %6, %7 : !graph.tensor<[n, 2], f32> (%9: f32, %10: f32) {
      %11 = arith.addf %9, %10 : f32
      graph.yield %11
    }
    graph.output %8
  }
}
