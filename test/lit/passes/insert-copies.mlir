// RUN: fusile-opt %s --split-input-file -p insert-copies | filecheck %s

// CHECK-LABEL: graph.func "an_input_as_output"
// CHECK-NEXT: %[[COPY:.*]] = graph.map %x
// CHECK: graph.output %[[COPY]]
graph.func "an_input_as_output" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  graph.output %x
}

// -----

// CHECK-LABEL: graph.func "one_tensor_twice"
// CHECK: %[[COPY:.*]] = graph.map %y
// CHECK: graph.output %y, %[[COPY]]
graph.func "one_tensor_twice" inputs ["x"] outputs ["y0", "y1"] (%x: !graph.tensor<[4], f32>) {
  %y = graph.map %x : !graph.tensor<[4], f32> (%p: f32) {
    %r = math.exp %p : f32
    graph.yield %r
  }
  graph.output %y, %y
}

// -----

// CHECK-LABEL: graph.func "a_read_outlives_a_write"
// CHECK: %[[COPY:.*]] = graph.map %old
// CHECK: graph.write
// CHECK-NEXT: %y = graph.map %[[COPY]]
graph.func "a_read_outlives_a_write" inputs ["x", "state"] outputs ["y"] (%x: !graph.tensor<[4], f32>, %state: !graph.buffer<[4], f32>) {
  %old = graph.read %state : !graph.tensor<[4], f32>
  graph.write %x into %state (d0) -> (d0)
  %y = graph.map %old : !graph.tensor<[4], f32> (%p: f32) {
    %r = math.exp %p : f32
    graph.yield %r
  }
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "a_read_is_not_copied"
// CHECK-NEXT: graph.read
// CHECK-NEXT: %y = graph.map %old
// CHECK: graph.output %y
graph.func "a_read_is_not_copied" inputs ["state"] outputs ["y"] (%state: !graph.buffer<[4], f32>) {
  %old = graph.read %state : !graph.tensor<[4], f32>
  %y = graph.map %old : !graph.tensor<[4], f32> (%p: f32) {
    %r = math.exp %p : f32
    graph.yield %r
  }
  graph.output %y
}
