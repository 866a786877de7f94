builtin.module {
  graph.func "updates" inputs ["input0", "input1"] outputs ["output0"] (%0: !graph.buffer<[1], i64>, %1: !graph.tensor<[2], i64>) {
    %2 = graph.view %1 (d0) -> (1) : !graph.tensor<[1], i64>
    %3 = graph.update "org.released::released_step" %0, %1, %1, %2 lists [2, 1] : !graph.tensor<[], i64>
    graph.output %3
  }
}
