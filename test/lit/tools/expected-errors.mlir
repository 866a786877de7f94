// RUN: fusile-opt %s --split-input-file --verify-diagnostics -p select-kernels

graph.func "from_the_parser" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  graph.output %y // expected-error {{%y is used where it is not defined}}
}

// -----

graph.func "from_the_verifier" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  // expected-error @+1 {{cannot change the dtype}}
  %y = graph.view %x (d0) -> (d0) : !graph.tensor<[4], i32>
  graph.output %y
}

// -----

graph.func "from_a_pass" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  // expected-error-re @below {{there is no op named '{{[a-z]+}}'}}
  // Other comments may come between.
  %y = graph.custom "absent" %x : !graph.tensor<[4], f32>
  // expected-error @above {{no op named}}
  graph.output %y
}

// -----

graph.func "// expected-error {{in a string}}" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {
  graph.output %x
}
