"""An op's own checks of its data."""

import numpy as np
import pytest

from fusile import DType, FusileError, lang, ops
from support import assert_same, graph_of, load, outputs, run


@lang.op("follow_links", shape=lambda links: links)
def follow(out: lang.Output, links: lang.Input) -> None:
    def next_but_one(index):
        link, count = links[index], links.shape[0]
        return links[link] if lang.require(0 <= link < count, "of {} links, none is {}", count, link) else 0

    lang.foreach(out, next_but_one)


@pytest.mark.parametrize("checked", [False, True])
def test_a_failure_names_the_op_and_shows_the_values_even_beside_a_fused_gather(checked):
    links = np.roll(np.arange(21), 1)
    graph = graph_of(lambda x, table: ops.gather(table, follow(x)), links, links, shapes=[["n"], ["m"]])
    model = load(graph, checked=checked)
    with pytest.raises(FusileError, match=r"test_require.py:\d+: follow_links: of 21 links, none is -7$"):
        model.execute(np.where(links == 10, -7, links), links)
    with pytest.raises(FusileError, match="index 20 is out of range for an axis of size 20"):
        model.execute(links, links[:20])
    assert_same(outputs(model, links, links)[0], links[links[links]])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: lang.require(x[0] > 0, "bad {}"), "for each of its 0 values"),
        (lambda x: lang.require(x[0] > 0, "{} {}", x[0], x[1]), "only one value that comes from data"),
        (lambda x: lang.require(False, "never right"), "misused: never right"),
        (lambda x: lang.intrinsics.pick_lanes(x[lang.lanes(2)], 0, [0, 4]), "their lanes' numbers"),
    ],
)
def test_mistakes(misuse, message):
    @lang.op("misused", shape=lambda x: x)
    def misused(out: lang.Output, x: lang.Input) -> None:
        misuse(x)
        lang.foreach(out, lambda index: x[index])

    with pytest.raises(FusileError, match=message):
        run(misused, np.ones(2, DType.int64.numpy))
