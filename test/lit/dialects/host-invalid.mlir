// RUN: fusile-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: host.output uses ['n'] before they are bound
host.program "unbound" () {
  %x = host.input 0 "x" : !kernel.ref<[n], f32>
  %y = host.output 0 "y" : !kernel.ref<[n], f32>
  host.bind n = %x axis 0
}

// -----

// CHECK: host.let: binds one symbol
host.program "let" () {
  host.let 3 = 4
}

// -----

// CHECK: host.launch: there is no kernel 'absent'
host.program "no_kernel" () {
  host.launch "absent" covers []
}

// -----

// CHECK: host.launch: the arguments do not fit the kernel
host.program "arguments" () {
  %y = host.output 0 "y" : !kernel.ref<[5], f32>
  host.launch "k" %y covers []
}
kernel.func "k" (%x: !kernel.ref<[4], f32>) {
}

// -----

// CHECK: host.assert: the relation must be
host.program "relation" () {
  host.assert 1 "<" 2 else "never" []
}
