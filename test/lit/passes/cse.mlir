// RUN: fusile-opt %s --split-input-file -p cse | filecheck %s

// CHECK-LABEL: graph.func "maps"
// CHECK: graph.output %a, %a, %c
graph.func "maps" inputs ["x"] outputs ["y0", "y1", "y2"] (%x: !graph.tensor<[4], f32>) {
  %a = graph.map %x : !graph.tensor<[4], f32> (%p: f32) {
    %r = math.exp %p : f32
    graph.yield %r
  }
  %b = graph.map %x : !graph.tensor<[4], f32> (%p: f32) {
    %r = math.exp %p : f32
    graph.yield %r
  }
  %c = graph.map %x : !graph.tensor<[4], f32> (%p: f32) {
    %r = math.sin %p : f32
    graph.yield %r
  }
  graph.output %a, %b, %c
}

// -----

// CHECK-LABEL: graph.func "the_sign_of_zero_counts"
// CHECK: graph.output %a, %a, %c
graph.func "the_sign_of_zero_counts" inputs [] outputs ["y0", "y1", "y2"] () {
  %a = graph.constant f32 [0.0] : !graph.tensor<[], f32>
  %b = graph.constant f32 [0.0] : !graph.tensor<[], f32>
  %c = graph.constant f32 [-0.0] : !graph.tensor<[], f32>
  graph.output %a, %b, %c
}

// -----

// CHECK-LABEL: graph.func "a_write_parts_reads"
// CHECK: graph.output %a, %a, %c
graph.func "a_write_parts_reads" inputs ["x", "state"] outputs ["y0", "y1", "y2"] (%x: !graph.tensor<[4], f32>, %state: !graph.buffer<[4], f32>) {
  %a = graph.read %state : !graph.tensor<[4], f32>
  %b = graph.read %state : !graph.tensor<[4], f32>
  graph.write %x into %state (d0) -> (d0)
  %c = graph.read %state : !graph.tensor<[4], f32>
  graph.output %a, %b, %c
}
