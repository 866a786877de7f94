// RUN: %round-trip
builtin.module {
  graph.func "quantized" inputs ["x", "blocks"] outputs ["w", "y"] (%x: !graph.tensor<[n, 32], f32>, %blocks: !graph.tensor<[8, 18], ui8>) {
    %w = graph.decode %blocks from "q4_0" : !graph.tensor<[8, 32], f32>
    %y = graph.decoded_matmul %x, %blocks from "q4_0" : !graph.tensor<[n, 8], f32>
    graph.output %w, %y
  }
  kernel.func "dot" (%out: !kernel.ref<[8], i32>) {
    %words = kernel.load %out[lane] : vector<8xi32>
    %pairs = kernel.regroup %words : vector<16xi16>
    %held = kernel.hold %pairs : vector<16xi16>
    %sums = kernel.dot_pairs %held, %pairs : vector<8xi32>
    kernel.store %out[lane] = %sums
  }
}
