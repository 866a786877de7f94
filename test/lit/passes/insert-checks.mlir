// RUN: fusile-opt %s -p insert-checks | filecheck %s

graph.func "shift" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[n], f32>) {
  %y = graph.custom "shift" %x kernel "shift" : !graph.tensor<[n], f32>
  graph.output %y
}

// The load may pass the end, so it is checked. The store's range is proved, so it only sets its element's flag.
// CHECK:      %[[FLAGS:.*]] = kernel.scratch : !kernel.ref<[n], i1>
// CHECK:      kernel.foreach
// CHECK:        kernel.check 0 fails if %[[STRAY:.*]] with
// CHECK-NEXT:   scf.if %[[STRAY]]
// CHECK:        } else {
// CHECK-NEXT:     kernel.load %x[%i + 1]
// CHECK-NOT:    kernel.check
// CHECK:        kernel.store %[[FLAGS]][%i]
// CHECK-NEXT:   kernel.store %out[%i]
// CHECK:      kernel.check 1
// CHECK:      checks ["load: it reads index {} on axis 0 of x, whose size is {}", "func: out[{}] is never written"]
kernel.func "shift" (%out: !kernel.ref<[n], f32>, %x: !kernel.ref<[n], f32>) {
  %n = kernel.index [n] : i64
  kernel.foreach %n (%i: i64) {
    %next = kernel.load %x[%i + 1] : f32
    kernel.store %out[%i] = %next
  }
} names ["out", "x"]
