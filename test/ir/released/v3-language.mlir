builtin.module {
  graph.func "language" inputs ["input0", "input1", "input2", "input3"] outputs ["output0", "output1", "output2", "output3", "output4", "output5", "output6"] (%0: !graph.tensor<[tokens, 32], f32>, %1: !graph.tensor<[3], i32>, %2: !graph.tensor<[2], i32>, %3: !graph.buffer<[1, 2, 2, 1, 4, 32], f32>) {
    %4 = graph.view %0 (d0, d1, d2) -> (d0, d2) : !graph.tensor<[tokens, 1, 32], f32>
    %5 = graph.constant i64 [0] : !graph.tensor<[], i64>
    %6 = graph.map : !graph.tensor<[2, 4], i1> () {
      %7 = arith.constant false
      graph.yield %7
    }
    %7, %8 = graph.cache_slots %6 offsets %1 lengths %2 : !graph.tensor<[tokens, 2], i64>, !graph.tensor<[2], i64>
    graph.cache_append %4, %4 into %3 layer %5 at %7
    %9 = graph.read %3 : !graph.tensor<[1, 2, 2, 1, 4, 32], f32>
    %10 = graph.view %9 (d0, d1, d2, d3, d4) -> (0, 0, d1, 0, d3, d4) : !graph.tensor<[1, 2, 1, 4, 32], f32>
    %11 = graph.view %9 (d0, d1, d2, d3, d4) -> (0, 1, d1, 0, d3, d4) : !graph.tensor<[1, 2, 1, 4, 32], f32>
    %12 = graph.attention %4, %10, %11, %1, %8, %5 given ["offsets", "lengths", "layer"] causal : !graph.tensor<[tokens, 1, 32], f32>
    %13 = graph.attention %4, %4, %4, %1, %1 given ["offsets", "key_offsets"] window 2 scale 0.125 : !graph.tensor<[tokens, 1, 32], f32>
    %14 = graph.constant weights "constant1" : !graph.tensor<[4, 34], ui8>
    %15 = graph.decode %14 from "q8_0" : !graph.tensor<[4, 32], f32>
    %16 = graph.view %15 (d0, d1) -> (d1, d0) : !graph.tensor<[32, 4], f32>
    %17 = graph.matmul %0, %16 : !graph.tensor<[tokens, 4], f32>
    %18 = graph.constant f32 [1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -1.0, -0.0, -0.0, -1.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0] : !graph.tensor<[2, 32, 2], f32>
    %19 = graph.grouped_matmul %0, %18 offsets %1 : !graph.tensor<[tokens, 2], f32>
    %20 = graph.constant f32 [1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0, 2.0] : !graph.tensor<[32, 2], f32>
    %21 = graph.view %20 (d0, d1) -> (d1, d0) : !graph.tensor<[2, 32], f32>
    %22 = graph.map : !graph.tensor<[2, 1, 32], f32> () {
      %23 = arith.constant 0.000000e+00 : f32
      graph.yield %23
    }
    %23, %24 = graph.causal_conv %0, %21 from %22 offsets %1 : !graph.tensor<[tokens, 32], f32>, !graph.tensor<[2, 1, 32], f32>
    %25 = graph.map %0 : !graph.tensor<[tokens, 32], f32> (%26: f32) {
      %27 = arith.constant 0.000000e+00 : f32
      %28 = arith.mulf %26, %27 : f32
      graph.yield %28
    }
    %26 = graph.map %25 : !graph.tensor<[tokens, 32], f32> (%27: f32) {
      %28 = arith.constant 1.000000e+00 : f32
      %29 = arith.addf %27, %28 : f32
      graph.yield %29
    }
    %27 = graph.constant f32 [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0] : !graph.tensor<[32, 1], f32>
    %28 = graph.view %0 (d0, d1) -> (d0, 0) : !graph.tensor<[tokens, 1], f32>
    %29 = graph.map %28 : !graph.tensor<[tokens, 1], f32> (%30: f32) {
      %31 = arith.constant 0.000000e+00 : f32
      %32 = arith.mulf %30, %31 : f32
      graph.yield %32
    }
    %30 = graph.map %29 : !graph.tensor<[tokens, 1], f32> (%31: f32) {
      %32 = arith.constant 1.000000e+00 : f32
      %33 = arith.addf %31, %32 : f32
      graph.yield %33
    }
    %31 = graph.view %0 (d0, d1) -> (d0, 0) : !graph.tensor<[tokens, 1], f32>
    %32 = graph.map %31 : !graph.tensor<[tokens, 1], f32> (%33: f32) {
      %34 = arith.constant 0.000000e+00 : f32
      %35 = arith.mulf %33, %34 : f32
      graph.yield %35
    }
    %33 = graph.map %32 : !graph.tensor<[tokens, 1], f32> (%34: f32) {
      %35 = arith.constant 2.000000e+00 : f32
      %36 = arith.addf %34, %35 : f32
      graph.yield %36
    }
    %34 = graph.view %27 (d0, d1) -> (d1, 0) : !graph.tensor<[1, 32], f32>
    %35 = graph.map : !graph.tensor<[2, 1, 32], f32> () {
      %36 = arith.constant 0.000000e+00 : f32
      graph.yield %36
    }
    %36, %37 = graph.selective_scan %0, %26, %34, %30, %33 from %35 offsets %1 : !graph.tensor<[tokens, 32], f32>, !graph.tensor<[2, 1, 32], f32>
    %38 = graph.constant i64 [1] : !graph.tensor<[], i64>
    %39 = graph.constant ui64 [0] : !graph.tensor<[], ui64>
    %40 = graph.view %39 (d0) -> () : !graph.tensor<[tokens], ui64>
    %41 = graph.map %40 : !graph.tensor<[tokens], ui64> (%42: i64) {
      %43 = graph.index (d0) -> (d0) : i64
      %44 = arith.constant 1 : i64
      %45 = arith.addi %43, %44 : i64
      %46 = arith.constant -7046029254386353131 : i64
      %47 = arith.muli %45, %46 : i64
      %48 = arith.addi %42, %47 : i64
      %49 = arith.constant 30 : i64
      %50 = kernel.shrui %48, %49 : i64
      %51 = arith.xori %48, %50 : i64
      %52 = arith.constant -4658895280553007687 : i64
      %53 = arith.muli %51, %52 : i64
      %54 = arith.constant 27 : i64
      %55 = kernel.shrui %53, %54 : i64
      %56 = arith.xori %53, %55 : i64
      %57 = arith.constant -7723592293110705685 : i64
      %58 = arith.muli %56, %57 : i64
      %59 = arith.constant 31 : i64
      %60 = kernel.shrui %58, %59 : i64
      %61 = arith.xori %58, %60 : i64
      graph.yield %61
    }
    %42 = graph.constant f32 [1.0] : !graph.tensor<[], f32>
    %43 = graph.view %42 (d0) -> () : !graph.tensor<[tokens], f32>
    %44 = graph.view %38 (d0) -> () : !graph.tensor<[tokens], i64>
    %45 = graph.constant f32 [1.0] : !graph.tensor<[], f32>
    %46 = graph.view %45 (d0) -> () : !graph.tensor<[tokens], f32>
    %47 = graph.sample %0 key %41 temperature %43 top_k %44 top_p %46 : !graph.tensor<[tokens], i64>
    graph.output %12, %13, %17, %19, %23, %36, %47
  }
}
