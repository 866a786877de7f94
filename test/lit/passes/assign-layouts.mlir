// RUN: fusile-opt %s --split-input-file --load %S/ops.py -p select-kernels,assign-layouts | filecheck %s

// CHECK-LABEL: graph.func "a_constant_is_packed_now"
// CHECK-NEXT: graph.constant f32 [1.0, 2.0, 4.0, 5.0, 3.0, 0.0, 6.0, 0.0] : !graph.tensor<[2, 3], f32, [2, [2, 2]] : [2, [1, 4]]>
// CHECK-NEXT: graph.custom
graph.func "a_constant_is_packed_now" inputs [] outputs ["y"] () {
  %w = graph.constant f32 [1.0, 2.0, 3.0, 4.0, 5.0, 6.0] : !graph.tensor<[2, 3], f32>
  %y = graph.custom "wants_panels" %w : !graph.tensor<[2, 3], f32>
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "an_input_is_packed_at_run_time"
// CHECK-NEXT: %[[PACKED:.*]] = graph.relayout %x
// CHECK-NEXT: graph.custom "wants_panels" %[[PACKED]]
graph.func "an_input_is_packed_at_run_time" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[2, 3], f32>) {
  %y = graph.custom "wants_panels" %x : !graph.tensor<[2, 3], f32>
  graph.output %y
}

// -----

// CHECK-LABEL: graph.func "no_wish"
// CHECK-NEXT: graph.custom "scale" %x
graph.func "no_wish" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  %y = graph.custom "scale" %x parameters [["by", 2.0]] : !graph.tensor<[4], f32>
  graph.output %y
}
