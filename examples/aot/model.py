"""For each point, the probability that it belongs to each corner of a triangle."""

import numpy as np

from fusile import DType, Graph, TensorType, ops

CORNERS = np.array([[-1, 0], [1, 0], [0, 2]], np.float32)

with Graph("corners", input_types=[TensorType(DType.float32, ["count", 2], "points")]) as graph:
    (points,) = graph.inputs
    # Minus the squared distance, but for a term that all the corners share.
    scores = points @ ops.constant(2 * CORNERS.T) - ops.constant((CORNERS**2).sum(axis=1))
    graph.output(ops.softmax(scores, axis=-1))
