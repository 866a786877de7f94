builtin.module {
  graph.func "every op" inputs ["x", "ids", "state", "shift"] outputs ["rows", "best", "bits"] (%0: !graph.tensor<["batch size", 8], f32>, %1: !graph.tensor<[k * 2], i32>, %2: !graph.buffer<[m, 20], f16>, %3: !graph.tensor<[2], ui8>) {
    graph.default %3 = ui8 [1, 200]
    %4 = graph.custom "released_scale" %0 parameters [["factor", 0.5], ["mode", [1, "a", i8]]] : !graph.tensor<["batch size", 8], f32>
    %5 = graph.constant weights "constant1" : !graph.tensor<[8, 20], f32>
    %6 = graph.matmul %4, %5 : !graph.tensor<["batch size", 20], f32>
    %7 = graph.constant f32 [0.1, -inf, 0.1, -inf, 0.1, -inf, 0.1, -inf, 0.1, -inf, 0.1, -inf, 0.1, -inf, 0.1, -inf, 0.1, -inf, 0.1, -inf] : !graph.tensor<[20], f32>
    %8 = graph.view %7 (d0, d1) -> (d1) : !graph.tensor<["batch size", 20], f32>
    %9 = graph.map %6, %8 : !graph.tensor<["batch size", 20], f32> (%10: f32, %11: f32) {
      %12 = arith.addf %10, %11 : f32
      graph.yield %12
    }
    %10 = graph.reduce %9 axis 1 identity [-inf] : !graph.tensor<["batch size", 1], f32> (%11: f32, %12: f32) {
      %13 = arith.maximumf %11, %12 : f32
      graph.yield %13
    }
    %11 = graph.view %10 (d0, d1) -> (d0, 0) : !graph.tensor<["batch size", 20], f32>
    %12 = graph.map %9, %11 : !graph.tensor<["batch size", 20], f32> (%13: f32, %14: f32) {
      %15 = arith.subf %13, %14 : f32
      graph.yield %15
    }
    %13 = graph.map %12 : !graph.tensor<["batch size", 20], f32> (%14: f32) {
      %15 = math.exp %14 : f32
      graph.yield %15
    }
    %14 = graph.reduce %13 axis 1 identity [0.0] : !graph.tensor<["batch size", 1], f32> (%15: f32, %16: f32) {
      %17 = arith.addf %15, %16 : f32
      graph.yield %17
    }
    %15 = graph.map %14 : !graph.tensor<["batch size", 1], f32> (%16: f32) {
      %17 = arith.constant 1.000000e+00 : f32
      %18 = arith.divf %17, %16 : f32
      graph.yield %18
    }
    %16 = graph.view %15 (d0, d1) -> (d0, 0) : !graph.tensor<["batch size", 20], f32>
    %17 = graph.map %13, %16 : !graph.tensor<["batch size", 20], f32> (%18: f32, %19: f32) {
      %20 = arith.mulf %18, %19 : f32
      graph.yield %20
    }
    graph.assert "batch size" "==" m else "axis 0 has size {} (batch size), but must have size {} (m)" ["batch size", m]
    %18 = graph.view %17 (d0, d1) -> (d0, d1) : !graph.tensor<[m, 20], f32>
    %19 = graph.map %18 : !graph.tensor<[m, 20], f16> (%20: f32) {
      %21 = kernel.cast %20 from f32 to f16 : f16
      graph.yield %21
    }
    %20 = graph.read %2 : !graph.tensor<[m, 20], f16>
    %21 = graph.map %20, %19 : !graph.tensor<[m, 20], f16> (%22: f16, %23: f16) {
      %24 = arith.addf %22, %23 : f16
      graph.yield %24
    }
    graph.write %21 into %2 (d0, d1) -> (d0, d1)
    %22 = graph.view %1 (d0, d1) -> (d0) : !graph.tensor<[k * 2, 8], i32>
    graph.assert min(k * 16, 1) "<=" "batch size" else "cannot index an axis of size {} (batch size)" ["batch size"]
    %23 = graph.gather %0, %22 (d0, d1, d2) -> (d2, d1) : !graph.tensor<[k * 2, 8], f32>
    %24 = graph.view %0 (d0, d1) -> ("batch size" - d0 - 1, d1) : !graph.tensor<["batch size", 8], f32>
    %25 = graph.concat %23, %24 axis 0 : !graph.tensor<["batch size" + k * 2, 8], f32>
    %26 = graph.map : !graph.tensor<["batch size", 20], i64> () {
      %27 = graph.index (d0, d1) -> (d1) : i64
      graph.yield %27
    }
    %27, %28 = graph.reduce %17, %26 axis 1 identity [-inf, 9223372036854775807] : !graph.tensor<["batch size", 1], f32>, !graph.tensor<["batch size", 1], i64> (%29: f32, %30: i64, %31: f32, %32: i64) {
      %33 = arith.cmpf ogt, %29, %31 : f32
      %34 = arith.cmpf oeq, %29, %31 : f32
      %35 = arith.cmpf une, %29, %29 : f32
      %36 = arith.cmpf oeq, %31, %31 : f32
      %37 = arith.andi %35, %36 : i1
      %38 = arith.ori %33, %37 : i1
      %39 = arith.cmpf une, %31, %31 : f32
      %40 = arith.andi %35, %39 : i1
      %41 = arith.ori %34, %40 : i1
      %42 = arith.cmpi slt, %30, %32 : i64
      %43 = arith.andi %41, %42 : i1
      %44 = arith.ori %38, %43 : i1
      %45 = arith.select %44, %29, %31 : f32
      %46 = arith.select %44, %30, %32 : i64
      graph.yield %45, %46
    }
    %29 = graph.view %28 (d0) -> (d0, 0) : !graph.tensor<["batch size"], i64>
    %30 = graph.map : !graph.tensor<["batch size"], i64> () {
      %31 = graph.index (d0) -> (d0) : i64
      graph.yield %31
    }
    %31 = graph.map %29, %30 : !graph.tensor<["batch size"], i64> (%32: i64, %33: i64) {
      %34 = arith.addi %32, %33 : i64
      graph.yield %34
    }
    %32 = graph.map %3 : !graph.tensor<[2], i1> (%33: i8) {
      %34 = arith.constant 100 : i8
      %35 = arith.cmpi ult, %34, %33 : i8
      graph.yield %35
    }
    %33 = graph.map %3 : !graph.tensor<[2], ui8> (%34: i8) {
      %35 = arith.constant 1 : i8
      %36 = kernel.shrui %34, %35 : i8
      graph.yield %36
    }
    %34 = graph.map %3 : !graph.tensor<[2], ui8> (%35: i8) {
      %36 = arith.constant 2 : i8
      %37 = kernel.divui %35, %36 : i8
      graph.yield %37
    }
    %35 = graph.map %32, %33, %34 : !graph.tensor<[2], ui8> (%36: i1, %37: i8, %38: i8) {
      %39 = arith.select %36, %37, %38 : i8
      graph.yield %39
    }
    graph.output %25, %31, %35
  }
}
