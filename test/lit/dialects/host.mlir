// RUN: %round-trip
builtin.module {
  host.program "model" () {
    %x = host.input 0 "x" : !kernel.ref<[n], f32>
    %state = host.input 1 "state" mutable : !kernel.ref<[2], f32>
    %gain = host.input 2 "gain" default f32 [1.5] : !kernel.ref<[], f32>
    host.bind n = %x axis 0
    host.let half = n floordiv 2
    host.assert half * 2 "==" n else "x needs an even size, not {}" [n]
    %w = host.constant weights "w" : !kernel.ref<[512], f32>
    %y = host.output 0 "y" : !kernel.ref<[n], f32>
    %unplanned = host.alloc : !kernel.ref<[half], f32>
    host.workspace n * 4 + 64
    %planned = host.slice at 64 : !kernel.ref<[n], f32>
    host.launch "step" %planned, %x covers ["take", "exp"] checks ["index {} is not below {}"] showing [(d0) -> (d0, n)]
    host.launch "step" %y, %planned covers ["exp"]
  } remarks ["a reason"]
  kernel.func "step" (%out: !kernel.ref<[n], f32>, %in: !kernel.ref<[n], f32>) {
  }
}
