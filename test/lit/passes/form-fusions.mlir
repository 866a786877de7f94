// RUN: fusile-opt %s --split-input-file --load %S/ops.py --cpu x86-64-v3 -p select-kernels,assign-layouts,insert-copies,form-fusions | filecheck %s

// CHECK-LABEL: graph.func "a_row_and_its_sum"
// CHECK-NEXT: graph.fusion %x over [n, 64] row 1
// CHECK-NOT: graph.fusion
// CHECK: graph.output
graph.func "a_row_and_its_sum" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[n, 64], f32>) {
  %e = graph.map %x : !graph.tensor<[n, 64], f32> (%p: f32) {
    %r = math.exp %p : f32
    graph.yield %r
  }
  %sum = graph.reduce %e axis 1 identity [0.0] : !graph.tensor<[n, 1], f32> (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    graph.yield %r
  }
  %sums = graph.view %sum (d0, d1) -> (d0, 0) : !graph.tensor<[n, 64], f32>
  %y = graph.map %e, %sums : !graph.tensor<[n, 64], f32> (%p: f32, %q: f32) {
    %r = arith.divf %p, %q : f32
    graph.yield %r
  }
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "sums_along_two_axes"
// CHECK: graph.fusion
// CHECK: graph.fusion
// CHECK: remarks {{.*}}the reduction does not run along the kernel's rows
graph.func "sums_along_two_axes" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[256, 256], f32>) {
  %sum = graph.reduce %x axis 0 identity [0.0] : !graph.tensor<[1, 256], f32> (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    graph.yield %r
  }
  %sums = graph.view %sum (d0, d1) -> (0, d1) : !graph.tensor<[256, 256], f32>
  %scaled = graph.map %x, %sums : !graph.tensor<[256, 256], f32> (%p: f32, %q: f32) {
    %r = arith.divf %p, %q : f32
    graph.yield %r
  }
  %y = graph.reduce %scaled axis 1 identity [0.0] : !graph.tensor<[256, 1], f32> (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    graph.yield %r
  }
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "a_matmul_takes_a_view_and_an_epilogue"
// CHECK-NEXT: graph.fusion %x follows [0]
// CHECK-NOT: graph.fusion
// CHECK: graph.output
graph.func "a_matmul_takes_a_view_and_an_epilogue" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[256, 256], f32>) {
  %t = graph.view %x (d0, d1) -> (d1, d0) : !graph.tensor<[256, 256], f32>
  %m = graph.matmul %t, %x : !graph.tensor<[256, 256], f32>
  %y = graph.map %m : !graph.tensor<[256, 256], f32> (%p: f32) {
    %r = math.tanh %p : f32
    graph.yield %r
  }
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "a_matmul_refuses_a_costly_prologue"
// CHECK: math.exp
// CHECK: graph.fusion
// CHECK-NEXT: graph.matmul
// CHECK: remarks {{.*}}the kernel would
graph.func "a_matmul_refuses_a_costly_prologue" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[256, 256], f32>) {
  %e = graph.map %x : !graph.tensor<[256, 256], f32> (%p: f32) {
    %r = math.exp %p : f32
    graph.yield %r
  }
  %y = graph.matmul %e, %x : !graph.tensor<[256, 256], f32>
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "a_users_op_takes_both"
// CHECK-NEXT: graph.fusion
// CHECK-NOT: graph.fusion
// CHECK: graph.output
graph.func "a_users_op_takes_both" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %e = graph.map %x : !graph.tensor<[4], f32> (%p: f32) {
    %r = math.exp %p : f32
    graph.yield %r
  }
  %s = graph.custom "scale" %e parameters [["by", 2.0]] : !graph.tensor<[4], f32>
  %y = graph.map %s : !graph.tensor<[4], f32> (%p: f32) {
    %r = math.sin %p : f32
    graph.yield %r
  }
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "an_output_that_is_read_back"
// CHECK: graph.custom
// CHECK: graph.fusion
// CHECK: math.sin
// CHECK: remarks {{.*}}the kernel reads its output back
graph.func "an_output_that_is_read_back" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %s = graph.custom "running_sum" %x : !graph.tensor<[4], f32>
  %y = graph.map %s : !graph.tensor<[4], f32> (%p: f32) {
    %r = math.sin %p : f32
    graph.yield %r
  }
  graph.output %y
}
