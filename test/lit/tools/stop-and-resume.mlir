// RUN: fusile-opt %s --stop-before form-fusions | filecheck %s --check-prefix=STOPPED
// RUN: fusile-opt %s --stop-before form-fusions | fusile-opt --start-at form-fusions | filecheck %s --check-prefix=RESUMED

// STOPPED-NOT: graph.fusion
// STOPPED: loc("growth"("model.py":7:0))
// RESUMED: host.launch "growth"
graph.func "model" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[n], f32>) {
  %y = graph.map %x : !graph.tensor<[n], f32> (%element: f32) {
    %grown = math.exp %element : f32
    graph.yield %grown
  } loc("growth"("model.py":7:0))
  graph.output %y
}
