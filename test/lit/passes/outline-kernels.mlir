// RUN: fusile-opt %s --split-input-file --load %S/ops.py -p select-kernels,form-fusions,outline-kernels | filecheck %s

// The op's load and store become its neighbours' code.
// CHECK-LABEL: graph.func "splice"
// CHECK: kernel.func {{.*}} (%[[OUT:.*]]: !kernel.ref<[4], f32>, %[[IN:.*]]: !kernel.ref<[4], f32>)
// CHECK: kernel.load %[[IN]]
// CHECK-NEXT: math.exp
// CHECK: arith.mulf
// CHECK-NEXT: %[[RESULT:.*]] = math.sin
// CHECK-NEXT: kernel.store %[[OUT]][{{.*}}] = %[[RESULT]]
// CHECK-NOT: kernel.func
graph.func "splice" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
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

// CHECK-LABEL: graph.func "equal_fusions_share_a_kernel"
// CHECK: graph.fusion {{.*}} kernel "custom"
// CHECK: graph.fusion {{.*}} kernel "custom"
// CHECK: graph.fusion {{.*}} kernel "custom_1"
// CHECK: kernel.func "custom"
// CHECK: kernel.func "custom_1"
// CHECK-NOT: kernel.func
graph.func "equal_fusions_share_a_kernel" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %a = graph.custom "scale" %x parameters [["by", 2.0]] : !graph.tensor<[4], f32>
  %b = graph.custom "scale" %a parameters [["by", 2.0]] : !graph.tensor<[4], f32>
  %y = graph.custom "scale" %b parameters [["by", 3.0]] : !graph.tensor<[4], f32>
  graph.output %y
}
