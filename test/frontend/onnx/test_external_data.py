"""Weights in other files: which files a model may read, and what is said about bad ones."""

import os

import numpy as np
import onnx
import pytest

from fusile import FusileError, InferenceSession
from fusile.engine.sources import import_source
from support import assert_same, interpreted, load, outputs, random_array

X, W = random_array((2, 3)), random_array((3, 4))


@pytest.fixture
def model(tmp_path, model_of):
    (path := tmp_path / "my modèle" / "model.onnx").parent.mkdir()
    proto = model_of("float[n,3] x", "[dense] y = MatMul(x, w)", w=W)
    onnx.save(proto, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def edit(path, **entries):
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(proto.SerializeToString())


def move_and_link(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    path.symlink_to(os.path.relpath(target, path.parent))
    return target


def assert_refused(path, reason):
    with pytest.raises(FusileError, match=f"^MatMul 'dense': cannot read the external data of 'w' from .*{reason}"):
        import_source(path)


def test_it_is_found_beside_the_model(model, monkeypatch):
    monkeypatch.chdir(model.parent)
    assert_same(outputs(InferenceSession().load("model.onnx"), X)[0], X @ W, 1e-5, 1e-6)
    with pytest.raises(FusileError, match="'w' is in an external file; load the model by its path"):
        import_source(onnx.load(model, load_external_data=False))


def test_constants_and_subgraphs_may_have_it_too(tmp_path, model_of):
    branch = "b () => (float[3] p) {p = Mul(inner, k)}"
    proto = model_of("bool c", f"y = If(c) <then_branch = {branch}, else_branch = {branch}>")
    proto.graph.node.append(onnx.helper.make_node("Constant", [], ["k"], value=onnx.numpy_helper.from_array(X[0])))
    for attribute, row in zip(proto.graph.node[0].attribute, X, strict=True):
        attribute.g.initializer.append(onnx.numpy_helper.from_array(row, "inner"))
    onnx.save(proto, path := tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    assert X[0].tobytes() not in path.read_bytes()
    assert_same(interpreted(path, np.array(False))[0], X[0] * X[1])


def test_a_short_missing_or_unfetched_file_names_the_node(model):
    weights = model.with_name("weights.bin")
    weights.write_bytes(weights.read_bytes()[:20])
    assert_refused(model, "cut short: it has 20 bytes, but the tensor ends at 48")
    weights.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 48\n")
    assert_refused(model, "Git LFS pointer")
    weights.unlink()
    assert_refused(model, "weights.bin': there is no such file")
    os.mkfifo(weights)
    assert_refused(model, "not a regular file")


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ({"offset": 4}, "cut short"),
        ({"offset": -4}, "must be numbers of bytes"),
        ({"length": 44}, r"44 bytes, but float32\[3, 4\] takes 48"),
        ({"location": ""}, "must be relative"),
        ({"location": "a\0b"}, "null"),
    ],
)
def test_bad_entries_are_refused(model, entries, reason):
    edit(model, **entries)
    assert_refused(model, reason)


def test_a_file_outside_the_folder_is_refused(tmp_path, model):
    outside = move_and_link(model.with_name("weights.bin"), tmp_path / "weights.bin")
    assert_refused(model, "a link to .* outside the model's folder")
    model.with_name("up").symlink_to(tmp_path)
    for location in (outside, "../weights.bin", "x/../../weights.bin", "up/weights.bin"):
        edit(model, location=location)
        assert_refused(model, "outside the model's folder")


def test_links_within_the_folder_and_to_the_folder_work(tmp_path, model):
    move_and_link(model.with_name("weights.bin"), model.parent / "data" / "0")
    (tmp_path / "alias").symlink_to(model.parent)
    assert_same(interpreted(tmp_path / "alias" / model.name, X)[0], X @ W, 1e-5, 1e-6)


def test_a_hugging_face_cache_works_but_its_blobs_cannot_lead_elsewhere(tmp_path, model):
    repository, store = tmp_path / "hub" / "models--a--b", tmp_path / "hub" / "blobs"
    (snapshot := repository / "snapshots" / "0123" / "onnx").parent.mkdir(parents=True)
    model = model.parent.rename(snapshot) / model.name
    move_and_link(model, repository / "blobs" / "aa11")
    blob = move_and_link(snapshot / "weights.bin", repository / "blobs" / "bb22")
    assert_same(outputs(InferenceSession().load(model), X)[0], X @ W, 1e-5, 1e-6)
    shared = move_and_link(blob, store / "cc" / "cc33")
    assert_refused(model, "outside the model's folder")
    (store / ".huggingface-shared-blobs").write_text("1")
    assert_same(interpreted(model, X)[0], X @ W, 1e-5, 1e-6)
    move_and_link(shared, tmp_path / "private")
    assert_refused(model, "outside the model's folder")


@pytest.mark.long
@pytest.mark.cpu_only
def test_a_tensor_may_be_larger_than_protobufs_limit(tmp_path, model_of):
    rows, proto = 2**19 + 1, model_of("int64[n] i", "y = Gather(table, i)")
    table = proto.graph.initializer.add(name="table", data_type=onnx.TensorProto.FLOAT, dims=[rows, 1024])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    with open(tmp_path / "table.bin", "wb") as file:
        file.seek((rows - 1) * 4096)
        file.write((last := random_array(1024)).tobytes())
    (path := tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    assert_same(outputs(load(path), np.array([-1, 0]))[0], np.stack([last, np.zeros_like(last)]))
