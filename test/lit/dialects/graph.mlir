// RUN: %round-trip
builtin.module {
  // Sizes are expressions, and a name that is no identifier has quotes.
  graph.func "tensors" inputs ["x", "ids", "scale"] outputs ["joined", "sum"] (%x: !graph.tensor<[n, 4], f32>, %ids: !graph.tensor<["my size"], ui8>, %scale: !graph.tensor<[], bf16>) {
    graph.default %scale = bf16 [0.5]
    graph.assert 1 "<=" n else "x has {} rows" [n]
    %small = graph.constant f32 [1.0, -0.0, inf, nan] : !graph.tensor<[1, 4], f32>
    %large = graph.constant weights "layer.0" : !graph.tensor<[4, 512], f32>
    %flat = graph.view %x (d0) -> (d0 floordiv 4, d0 mod 4) : !graph.tensor<[n * 4], f32>
    %picked = graph.gather %x, %ids (d0, d1) -> (d1, 0) : !graph.tensor<["my size"], f32>
    %joined = graph.concat %x, %small axis 0 : !graph.tensor<[n + 1, 4], f32>
    %positions = graph.map : !graph.tensor<[n], i64> () {
      %position = graph.index (d0) -> (d0 * 2 + n) : i64
      graph.yield %position
    }
    %sum = graph.reduce %x axis 1 identity [0.0] : !graph.tensor<[n, 1], f32> (%a: f32, %b: f32) {
      %c = arith.addf %a, %b : f32
      graph.yield %c
    }
    %packed = graph.relayout %large : !graph.tensor<[4, 512], f32, [4, [16, 32]] : [16, [1, 64]]>
    %product = graph.matmul %x, %packed kernel "matmul" : !graph.tensor<[n, 512], f32>
    %images = graph.view %x (d0, d1, d2) -> (d0, d1 * 2 + d2) : !graph.tensor<[n, 2, 2], f32>
    %filters = graph.constant f32 [1.0, 2.0, 3.0, 4.0] : !graph.tensor<[2, 1, 2], f32>
    %low, %high = graph.custom "bounds" %x parameters [["axes", [0, -1]], ["dtype", f16], ["exact", true], ["eps", 1.0e-05], ["mode", none]] : !graph.tensor<[], f32>, !graph.tensor<[], f32>
    %slid = graph.conv %images, %filters strides [2] dilations [1] padding [[1, 0]] groups 2 : !graph.tensor<[n, 2, 1], f32>
    %running = graph.scan %x axis 0 by "add" : !graph.tensor<[n, 4], f32>
    %order = graph.argsort %x axis 1 descending : !graph.tensor<[n, 4], i64>
    %best = graph.argsort %x axis 1 : !graph.tensor<[n, 2], i64>
    %updated = graph.scatter %x, %running at %order axis 1 by "maximum" : !graph.tensor<[n, 4], f32>
    %places = graph.search %flat for %x inclusive : !graph.tensor<[n, 4], i64>
    graph.output %joined, %sum
  }
  graph.func "attention" inputs ["q", "keys", "offsets", "lengths"] outputs ["own", "cached"] (%q: !graph.tensor<[n, 4, 8], f32>, %keys: !graph.tensor<[b, 2, 16, 8], f16>, %offsets: !graph.tensor<[b + 1], i32>, %lengths: !graph.tensor<[b], i64>) {
    %own = graph.attention %keys, %keys, %keys : !graph.tensor<[b, 2, 16, 8], f16>
    %cached = graph.attention %q, %keys, %keys, %offsets, %lengths given ["offsets", "lengths"] causal window 4 scale 0.5 : !graph.tensor<[n, 4, 8], f32>
    graph.output %own, %cached
  }
  graph.func "decode" inputs ["cache", "new", "offsets", "pages", "layer", "logits", "key"] outputs ["drawn"] (%cache: !graph.buffer<[3, 2, p, 2, 16, 8], f16>, %new: !graph.tensor<[n, 2, 8], f32>, %offsets: !graph.tensor<[b + 1], i32>, %pages: !graph.tensor<[b, 4], i64>, %layer: !graph.tensor<[], i64>, %logits: !graph.tensor<[b, 100], f32>, %key: !graph.tensor<[b], ui64>) {
    %pool = graph.view %layer (d0, d1) -> () : !graph.tensor<[p, 16], i64>
    %counts = graph.view %pages (d0) -> (d0, 0) : !graph.tensor<[b], i64>
    %plain, %ends = graph.cache_slots %pool offsets %offsets lengths %counts : !graph.tensor<[n, 2], i64>, !graph.tensor<[b], i64>
    %slots, %totals = graph.cache_slots %pool offsets %offsets lengths %counts pages %pages : !graph.tensor<[n, 2], i64>, !graph.tensor<[b], i64>
    graph.cache_append %new, %new into %cache layer %layer at %slots
    %setting = graph.view %logits (d0) -> (d0, 0) : !graph.tensor<[b], f32>
    %drawn = graph.sample %logits key %key temperature %setting top_k %counts top_p %setting : !graph.tensor<[b], i64>
    graph.output %drawn
  }
  graph.func "ragged" inputs ["x", "offsets", "b", "state", "experts"] outputs ["y"] (%x: !graph.tensor<[n, 8], f32>, %offsets: !graph.tensor<[3], i32>, %b: !graph.tensor<[n, 4], f32>, %state: !graph.tensor<[2, 4, 8], f32>, %experts: !graph.tensor<[2, 8, 8], bf16>) {
    %a = graph.view %state (d0, d1) -> (0, d0, d1) : !graph.tensor<[4, 8], f32>
    %taps = graph.view %a (d0, d1) -> (0, d1) : !graph.tensor<[5, 8], f32>
    %dense, %kept = graph.causal_conv %state, %taps from %state : !graph.tensor<[2, 4, 8], f32>, !graph.tensor<[2, 4, 8], f32>
    %scanned, %final = graph.selective_scan %x, %x, %a, %b, %b from %kept offsets %offsets : !graph.tensor<[n, 8], f32>, !graph.tensor<[2, 4, 8], f32>
    %y = graph.grouped_matmul %scanned, %experts offsets %offsets : !graph.tensor<[n, 8], f32>
    graph.output %y
  }
  graph.func "state" inputs ["cache"] outputs ["first"] (%cache: !graph.buffer<[8], i32>) {
    %old = graph.read %cache : !graph.tensor<[8], i32>
    %first = graph.fusion %old over [1] at [(d0) -> (d0)] kernel "first" : !graph.tensor<[1], i32> (%inner: !graph.tensor<[8], i32>) {
      %head = graph.view %inner (d0) -> (0) : !graph.tensor<[1], i32>
      graph.yield %head
    }
    graph.write %first into %cache (d0) -> (7)
    graph.update "add_all" %cache, %first, %first lists [2, 0]
    graph.output %first
  } remarks ["a reason \22in quotes\22"]
}
