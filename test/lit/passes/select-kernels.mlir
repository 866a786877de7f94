// RUN: fusile-opt %s --split-input-file --load %S/ops.py --cpu x86-64-v3 --verify-diagnostics -p select-kernels | filecheck %s

// CHECK-LABEL: graph.func "one_trace_for_each_signature"
// CHECK-NEXT: kernel "scale" :
// CHECK-NEXT: kernel "scale" :
// CHECK-NEXT: kernel "scale_1" :
// CHECK: kernel.func "scale"
// CHECK: arith.constant 2.0
// CHECK: kernel.func "scale_1"
// CHECK: arith.constant 3.0
graph.func "one_trace_for_each_signature" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %a = graph.custom "scale" %x parameters [["by", 2.0]] : !graph.tensor<[4], f32>
  %b = graph.custom "scale" %a parameters [["by", 2.0]] : !graph.tensor<[4], f32>
  %y = graph.custom "scale" %b parameters [["by", 3.0]] : !graph.tensor<[4], f32>
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "matmul"
// CHECK-NEXT: graph.matmul %x, %x kernel "matmul"
// CHECK: kernel.func "matmul"
// CHECK: kernel.parallel
// CHECK: math.fma {{.*}} vector<8xf32>
graph.func "matmul" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[256, 256], f32>) {
  %y = graph.matmul %x, %x : !graph.tensor<[256, 256], f32>
  graph.output %y
}

// -----

// CHECK: error: {{.*}}there is no op named 'scael'; did you mean 'scale'?
graph.func "unknown" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %y = graph.custom "scael" %x : !graph.tensor<[4], f32>
  graph.output %y
}
