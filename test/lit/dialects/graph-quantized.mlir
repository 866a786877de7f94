// RUN: %round-trip
builtin.module {
  graph.func "quantized" inputs ["x", "blocks", "experts", "offsets"] outputs ["w", "y", "z"] (%x: !graph.tensor<[n, 32], f32>, %blocks: !graph.tensor<[8, 18], ui8>, %experts: !graph.tensor<[2, 8, 34], ui8>, %offsets: !graph.tensor<[3], i32>) {
    %w = graph.decode %blocks from "q4_0" : !graph.tensor<[8, 32], f32>
    %y = graph.decoded_matmul %x, %blocks from "q4_0" : !graph.tensor<[n, 8], f32>
    %z = graph.decoded_matmul %x, %experts from "q8_0" offsets %offsets : !graph.tensor<[n, 8], f32>
    graph.output %w, %y, %z
  }
}
