// RUN: %round-trip
builtin.module {
  kernel.func "meet" (%out: !kernel.ref<[n], i32>) {
    %ranks = kernel.index [2] : i64
    kernel.communicate "barrier" %ranks words [13]
  }
}
