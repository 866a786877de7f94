// RUN: %round-trip
builtin.module {
  kernel.func "memory" (%out: !kernel.ref<[n, 8], f32>, %x: !kernel.ref<[n, 8], f32>, %rows: !kernel.ref<["#threads", 16], f32>) {
    %n = kernel.index [n] : i64
    %half = kernel.index opaque [%n floordiv 2] : i64
    %tile = kernel.local : !kernel.ref<[8], f32>
    %spare = kernel.scratch : !kernel.ref<[n], f32>
    kernel.parallel %n (%i: i64) {
      %own = kernel.private %rows : !kernel.ref<[16], f32>
      kernel.prefetch %x[%i + 1, 0]
      %row = kernel.load %x[%i, lane] : vector<8xf32>
      %is_number = kernel.compare "oeq" %row, %row : vector<8xi1>
      %found = kernel.any %is_number : i1
      %again = kernel.load %x flat [%i * 8 + lane] if %is_number : vector<8xf32>
      %either = kernel.blend %is_number, %row, %again : vector<8xf32>
      kernel.store %out[%i, lane] = %either if %is_number
      kernel.check 0 fails if %found with %i
      kernel.simd %half (%j: i64) {
        %element = kernel.load %x[%j, 0] : f32
        kernel.store %spare flat [%j] = %element
      }
    }
    kernel.foreach %n, %half (%k: i64, %l: i64) {
      %first = kernel.load %tile[0] : f32
      kernel.store %out[%k, %l mod 8] = %first
    }
  }
  kernel.func "low_level" (%out: !kernel.ref<[n], i32>) {
    %old = kernel.load %out[0] : i32
    %before = kernel.atomic "maximum" %out[1], %old : i32
    %seen = kernel.compare_exchange %out[2], %old, %before : i32
    %address = kernel.address %out flat [3] : i64
    %bytes = kernel.pointee %address : !kernel.ref<[1], ui8>
    %ones = kernel.intrinsic "llvm.ctpop" %seen elementwise : i32
    kernel.asm "movl $1, ($0)", "r,r,~{memory}" %address, %ones pointers [0] effects
    %stop = kernel.has_failed : i1
  } names ["out"] checks ["{} is not below {}"] showing [(d0) -> (d0, n)]
  // The scalar ops that MLIR's own would leave undefined somewhere.
  kernel.func "scalars" (%ints: !kernel.ref<[], i32>) {
    %a = kernel.load %ints[] : i32
    %divs = kernel.divsi %a, %a : i32
    %divu = kernel.divui %a, %a : i32
    %rems = kernel.remsi %a, %a : i32
    %remu = kernel.remui %a, %a : i32
    %pows = kernel.powsi %a, %a : i32
    %powu = kernel.powui %a, %a : i32
    %shl = kernel.shli %a, %a : i32
    %shrs = kernel.shrsi %a, %a : i32
    %shru = kernel.shrui %a, %a : i32
    %real = kernel.cast %a from ui32 to f16 : f16
    %remf = kernel.remf %real, %real : f16
  }
}
