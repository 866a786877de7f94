// RUN: %round-trip
builtin.module {
  host.program "model" () {
    %x = host.input 0 "x" : !kernel.ref<[n], f32>
    %count = host.input 1 "count" : !kernel.ref<[], i64>
    host.bind n = %x axis 0
    %most = host.promise 0 "y" : !kernel.ref<[8, n], f32>
    host.fetch [k] = %count
    %unplanned = host.cell : !kernel.ref<[0], ui8>
    %planned = host.cell number 0 : !kernel.ref<[0], ui8>
    host.assign [i] = [0]
    host.while k - i () {
      %rows = host.resize %planned keeping : !kernel.ref<[i + 1, n], f32>
      host.copy %x to %rows at i * n
      host.assign [i] = [i + 1]
    }
    host.if n () {
      host.swap %unplanned, %planned
    }
    %y = host.output 0 "y" : !kernel.ref<[i, n], f32>
  }
}
