builtin.module {
  graph.body "head3" (%0: !graph.tensor<[n], i64>, %1: !graph.tensor<[], i64>) {
    graph.sizes %1 binds [size2] at_most [n]
    %2 = graph.view %0 (d0) -> (d0) : !graph.tensor<[min(n, size2)], i64>
    graph.output %2
  }
  graph.body "then6" (%0: !graph.buffer<[1], i32>, %1: !graph.tensor<[n], i64>, %2: !graph.tensor<[], i64>) {
    %3 = graph.read %0 : !graph.tensor<[1], i32>
    %4 = graph.map %3 : !graph.tensor<[1], i32> (%5: i32) {
      %6 = arith.constant 1 : i32
      %7 = arith.addi %5, %6 : i32
      graph.yield %7
    }
    graph.write %4 into %0 (d0) -> (0)
    %5 = graph.concat %1, %1 axis 0 : !graph.tensor<[n * 2], i64>
    graph.output %5
  }
  graph.body "else7" (%0: !graph.buffer<[1], i32>, %1: !graph.tensor<[n], i64>, %2: !graph.tensor<[], i64>) {
    %3 = graph.call %1, %2 to "head3" binds [size4] : !graph.tensor<[size4], i64>
    graph.output %3
  }
  graph.body "step13" (%0: !graph.tensor<[size11], i64>, %1: !graph.tensor<[n], i64>) {
    %2 = graph.reduce %0 axis 0 identity [0] : !graph.tensor<[1], i64> (%3: i64, %4: i64) {
      %5 = arith.addi %3, %4 : i64
      graph.yield %5
    }
    %3 = graph.view %2 () -> (0) : !graph.tensor<[], i64>
    %4 = graph.map %3 : !graph.tensor<[], i1> (%5: i64) {
      %6 = arith.constant 12 : i64
      %7 = arith.cmpi slt, %5, %6 : i64
      graph.yield %7
    }
    %5 = graph.view %1 (d0) -> (d0) : !graph.tensor<[min(n, 1)], i64>
    %6 = graph.map %5 : !graph.tensor<[min(n, 1)], i64> (%7: i64) {
      %8 = graph.index (d0) -> (iteration9) : i64
      %9 = arith.addi %7, %8 : i64
      graph.yield %9
    }
    %7 = graph.concat %0, %6 axis 0 : !graph.tensor<[min(n, 1) + size11], i64>
    %8 = graph.reduce %0 axis 0 identity [0] : !graph.tensor<[1], i64> (%9: i64, %10: i64) {
      %11 = arith.addi %9, %10 : i64
      graph.yield %11
    }
    %9 = graph.view %8 () -> (0) : !graph.tensor<[], i64>
    graph.sizes %4 binds [holds12]
    graph.output %7, %9
  }
  graph.func "control" inputs ["x", "k", "calls"] outputs ["output0", "output1", "output2"] (%0: !graph.tensor<[n], i64>, %1: !graph.tensor<[], i64>, %2: !graph.buffer<[1], i32>) {
    %3 = graph.map %1 : !graph.tensor<[], i1> (%4: i64) {
      %5 = arith.constant 2 : i64
      %6 = arith.cmpi slt, %5, %4 : i64
      graph.yield %6
    }
    graph.sizes %3 binds [holds1]
    %4 = graph.if holds1 with %2, %0, %1 then "then6" else "else7" binds [size5] : !graph.tensor<[size5], i64>
    %5 = graph.map %1 : !graph.tensor<[], i1> (%6: i64) {
      %7 = arith.constant 0 : i64
      %8 = arith.cmpi slt, %7, %6 : i64
      graph.yield %8
    }
    graph.sizes %5 binds [holds8]
    %6, %7 = graph.while holds8 with %0, %0 carrying 1 counter iteration9 at_most 4 do "step13" again holds12 binds [size11] : !graph.tensor<[size11], i64>, !graph.tensor<[iteration9], i64>
    graph.output %4, %6, %7
  }
}
