// RUN: %round-trip
builtin.module {
  kernel.func "dot" (%out: !kernel.ref<[8], i32>) {
    %words = kernel.load %out[lane] : vector<8xi32>
    %pairs = kernel.regroup %words : vector<16xi16>
    %held = kernel.hold %pairs : vector<16xi16>
    %sums = kernel.dot_pairs %held, %pairs : vector<8xi32>
    kernel.store %out[lane] = %sums
  }
}
