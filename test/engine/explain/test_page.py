import itertools
import random
import re
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import onnx
import pytest

from fusile import DType, Graph, TensorType, lang, ops
from fusile.base.target import named_target
from fusile.engine.explain.command import explain
from fusile.engine.explain.layers import Layers
from fusile.engine.sources import import_source
from support import graph_of, random_array

W = random_array((64, 64))
HOSTILE = "</title></pre></svg><script>alert(1)</script><img src=x onerror=f()>\"'&lt;<!--\x1b[2J\r\n\x9b\u202e\0"


class Page(HTMLParser):
    """A strict reading: every element must be closed, and in order."""

    def __init__(self, source, target="x86-64-v3"):
        super().__init__()
        self.builder, self.open = TreeBuilder(), []
        self.text = explain(import_source(source), named_target(target), 2, as_page=True)
        self.feed(self.text)
        assert not self.open
        self.root = self.builder.close()

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        self.open.append(tag)
        if tag == "meta":
            self.handle_endtag(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag
        self.builder.end(tag)

    def handle_data(self, data):
        self.builder.data(data)

    def listings(self, id):
        details = self.root.findall(f".//*[@id='{id}']/details")
        return {each.find("summary").text.strip(): each.find("pre").text for each in details}


def words(element):
    return "".join(element.itertext())


def layers(x):
    for _ in range(2):
        x = ops.softmax(ops.relu(x @ W))
    return x


@pytest.fixture(scope="module")
def page():
    return Page(graph_of(layers, W))


def test_it_needs_nothing_else_and_every_link_leads_somewhere(page):
    ids = [each.get("id") for each in page.root.iter() if each.get("id")]
    assert len(ids) == len(set(ids))
    assert {each.get("href") for each in page.root.iter("a")} <= {f"#{id}" for id in ids}
    assert not re.search(r"<script|<link|\bsrc=|url\(|@import|https?:", page.text)


def test_each_box_names_its_ops_and_leads_to_its_section(page):
    boxes = [each for each in page.root.find(".//svg").iter("a") if "launch" in each.get("class")]
    assert [box.get("href") for box in boxes] == [f"#launch-{number}" for number in (1, 2, 3, 4)]
    shown = [[title.tail for title in box.iter("title")] for box in boxes]
    assert shown == [["matmul ", "relu "], ["softmax "]] * 2


def test_each_edge_between_kernels_is_marked_with_its_reason(page):
    marks = page.root.findall(".//svg/a[@class='mark']")
    assert len(marks) == len(page.root.findall(".//svg/g[@class='edge refused']")) == 3
    for mark in marks:
        heading = page.root.find(f".//*[@id='{mark.get('href')[1:]}']/h3")
        letter, reason = words(heading).split("Because ")
        assert mark.find("text").text == letter and mark.find("title").text.endswith(reason)
        assert letter + reason in words(page.root.find(".//aside"))


def test_each_kernel_has_its_own_code_once(page):
    matmul, softmax = page.listings("launch-1"), page.listings("launch-2")
    assert "graph.matmul" in matmul["Graph IR"]
    assert "math.exp" in softmax["Kernel IR, as outlined"] and "math.exp" not in softmax["Kernel IR, as lowered"]
    for listings, name in ((matmul, "matmul_relu"), (softmax, "softmax")):
        assert set(re.findall(r"^kernel\.(\w+)", listings["Assembly"], re.MULTILINE)) == {name}
        assert set(re.findall(r"\.LCPI\w+", listings["Assembly"])) == set(
            re.findall(r"^(\.LCPI\w+):", listings["Assembly"], re.MULTILINE)
        )
    assert "vfmadd" in matmul["Assembly"]
    assert page.listings("launch-3") == {}
    assert "fusile_run:" in page.listings("host-program")["Assembly"]


def onnx_model(name):
    nodes = [
        onnx.helper.make_node("MatMul", [name, name], ["p"], name),
        onnx.helper.make_node("Softmax", ["p"], [name * 2]),
    ]
    x, y = (onnx.helper.make_tensor_value_info(each, 1, [name, name]) for each in (name, name * 2))
    return onnx.helper.make_model(
        onnx.helper.make_graph(nodes, name, [x], [y]), opset_imports=[onnx.helper.make_opsetid("", 18)]
    )


def custom_op_graph(name):
    @lang.op(name, shape=lambda x, **_: x)
    def named(out: lang.Output, x: lang.Input, *, mode: str) -> None:
        lang.foreach(out, lambda index: x[index])

    return Graph(name, lambda x: ops.softmax(named(x, mode=name)), [TensorType(DType.float32, [name, 8], name)])


@pytest.mark.parametrize("make", [onnx_model, custom_op_graph])
def test_names_stay_text(make):
    def skeleton(page):
        return [(each.tag, sorted(each.attrib)) for each in page.root.iter() if each.get("class") != "type"]

    hostile = Page(make(HOSTILE))
    assert skeleton(hostile) == skeleton(Page(make("harmless")))
    assert words(hostile.root.find(".//h1")) == HOSTILE.partition("\x1b")[0] + r"\x1b[2J\r\n\x9b\u202e\x00"
    text = explain(import_source(make(HOSTILE)), named_target("x86-64-v3"), 2, as_page=False)
    assert "<script>" in text and all(
        line.startswith("  ") or re.fullmatch(r"([\w ]+:)?", line) for line in text.split("\n")
    )
    assert (text + hostile.text).replace("\n", "").isprintable()


def test_a_model_without_inputs():
    page = Page(Graph("counting", lambda: ops.arange(1000) * 2, []), "aarch64")
    assert page.root.find(".//svg/a").get("href") == "#launch-1" and "ret" in page.listings("launch-1")["Assembly"]


@pytest.mark.parametrize("seed", range(20))
def test_boxes_never_overlap_and_edges_pass_between_them(seed):
    rng = random.Random(seed)
    sizes = {node: (rng.randint(40, 300), rng.randint(30, 200)) for node in range(rng.randint(1, 40))}
    edges = [pair for pair in itertools.combinations(sizes, 2) if rng.random() < 0.1]
    placed = Layers(sizes, edges)
    every = set(placed.boxes.values())
    for source, target in edges:
        route = [*placed.route(source, target), placed.boxes[target]]
        assert route[0] is placed.boxes[source] and all(a.floor < b.top for a, b in itertools.pairwise(route))
        every.update(route)
    for box in every:
        assert 0 <= box.left <= placed.width - box.width and box.top + box.height <= box.floor <= placed.height
    for a, b in itertools.combinations(every, 2):
        assert a.floor < b.top or b.floor < a.top or abs(a.centre - b.centre) > (a.width + b.width) / 2
