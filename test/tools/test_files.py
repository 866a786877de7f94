"""Files as people really have them, through Python and through the commands."""

import hashlib
import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from fusile import CPU, FusileError, InferenceSession
from fusile.engine.sources import import_source
from fusile.ir.module import module_text, save_module
from fusile.tools import cli, opt
from support import assert_same, random_array

W, X = random_array((3, 50)), random_array((2, 3), seed=1)
Y = np.maximum(X.astype(np.float64) @ W, 0).astype(np.float32)
NET = f"""# Größe: n mal 3
<ir_version: 10, opset_import: ["": 18]>
net (float[n,3] x) => (float[n,50] y) <float[3,50] w = {{{", ".join(map(str, W.flat))}}}> {{
  p = MatMul(x, w)  # Die Gewichte
  y = Relu(p)
}}
"""
SCRIPT = """from fusile import DType, Graph, TensorType, lang

@lang.op("Größer", shape=lambda x: x)
def positive_part(out: lang.Output, x: lang.Input) -> None:
    def élément(index):
        if x[index] > 0:  # A run-time branch needs this file's source.
            return x[index]
        return 0.0
    lang.foreach(out, élément)

graph = Graph("g", positive_part, [TensorType(DType.float32, ["n", 3], "x")])
"""
SAVED_AS = [("utf-8", "\r\n"), ("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16-le", "\r\n"), ("utf-16-be", "\n")]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "Mes modèles (été) 模型").mkdir()
    monkeypatch.chdir(folder)
    Path("net.onnxtxt").write_text(NET, encoding="utf-8")
    np.save("x.npy", X)
    return folder


def save_text(path, text, encoding, newline):
    Path(path).write_text("\ufeff" * encoding.startswith("utf-16") + text, encoding=encoding, newline=newline)


def command_gives(*arguments, x="x.npy"):
    assert cli.main(["run", *map(str, arguments), "--input", f"x={x}", "-o", "résultat 1.NPZ"]) == 0
    with np.load("résultat 1.NPZ") as results:
        (result,) = results.values()
    return result


def check_model(path):
    assert_same(InferenceSession().load(path).execute(X)[0].to_numpy(), Y, atol=1e-5)
    assert_same(command_gives(path), Y, atol=1e-5)


def save_in_each_format(stem):
    """The model's file, and the files that it needs beside it."""
    onnx.save(onnx.parser.parse_model(NET), f"{stem}.onnx")
    Path(f"{stem}.onnxtxt").write_text(NET, encoding="utf-8")
    assert cli.main(["compile", "net.onnxtxt", "--emit", "ir", "-o", f"{stem}.mlir"]) == 0
    assert cli.main(["compile", "net.onnxtxt", "--external-weights", "-o", f"{stem}.so"]) == 0
    return [Path(f"{stem}.{suffix}") for suffix in ("onnx", "onnxtxt", "mlir", "so")]


def test_names_with_spaces_accents_and_capitals(folder):
    models = save_in_each_format("réseau v1.2")
    Path("réseau v1.2.safetensors").rename("réseau v1.2.SAFETENSORS")
    for model in models:
        check_model(model.rename(folder / model.with_suffix(model.suffix.upper())))


def test_writing_names_in_capitals():
    assert cli.main(["compile", "net.onnxtxt", "--external-weights", "-o", "NET.SO"]) == 0
    assert {"NET.h", "NET.weights"} < set(os.listdir())
    check_model("NET.SO")


def test_a_hugging_face_cache_where_each_file_is_a_link_to_a_blob(folder):
    (blobs := folder / "blobs").mkdir(), (snapshot := folder / "snapshots" / "1a2b").mkdir(parents=True)
    models = save_in_each_format("model")
    for file in [*folder.glob("model.*")]:
        blob = file.rename(blobs / hashlib.sha256(file.read_bytes()).hexdigest())
        (snapshot / file.name).symlink_to(os.path.relpath(blob, snapshot))
    (folder / "latest").symlink_to(snapshot)
    for model in models:
        check_model(Path("latest", model))


@pytest.mark.parametrize(("encoding", "newline"), SAVED_AS)
def test_text_from_any_editor(encoding, newline, capsys):
    source = import_source("net.onnxtxt").module
    save_module(source, "net.mlir")
    save_text("net.mlir", f"// Größe\n{module_text(source)}\n", encoding, newline)
    save_text("net.onnxtxt", NET, encoding, newline)
    for name in ("net.onnxtxt", "net.mlir"):
        assert module_text(import_source(name).module) == module_text(source)
    assert opt.main(["net.mlir"]) == 0
    assert capsys.readouterr().out == module_text(source) + "\n"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
@pytest.mark.parametrize("name", ["net.onnxtxt", "net.mlir"])
def test_an_encoding_that_would_have_to_be_guessed(name, encoding):
    Path(name).write_text(NET, encoding=encoding)
    with pytest.raises(FusileError, match=f"{name} is not .* text in UTF-8, nor in UTF-16 with a byte-order mark"):
        import_source(name)


def test_a_script_from_windows(capsys):
    save_text("Mon Modèle.PY", SCRIPT, "utf-8-sig", "\r\n")
    assert_same(command_gives("Mon Modèle.PY:graph"), np.maximum(X, 0))
    Path("user.onnxtxt").write_text(NET.replace("Relu", '"Größer"'), encoding="utf-8")
    assert_same(command_gives("user.onnxtxt", "--custom-ops", "Mon Modèle.PY"), Y, atol=1e-5)
    save_text("wide.py", SCRIPT, "utf-16-le", "\r\n")
    assert cli.main(["run", "wide.py:graph"]) == 1
    assert "wide.py: Python does not read UTF-16; save it as UTF-8" in capsys.readouterr().err


def test_arrays_in_fortran_order_and_big_endian():
    model = InferenceSession([CPU()]).load("net.onnxtxt")
    for array in (np.asfortranarray(X), X.astype(">f4"), np.asfortranarray(X.astype(">f4"))):
        with open("entrée=1.NPY", "wb") as file:
            np.save(file, array)
        assert_same(command_gives("net.onnxtxt", x="entrée=1.NPY"), Y, atol=1e-5)
        for loaded in (np.load("entrée=1.NPY"), np.load("entrée=1.NPY", mmap_mode="r")):
            assert_same(model.execute(loaded)[0].to_numpy(), Y, atol=1e-5)


@pytest.mark.parametrize("name", ["net.onnxtxt", "net.mlir", "net.safetensors", "net.so", "x.npy"])
def test_a_git_lfs_pointer_in_place_of_any_file(name, capsys):
    save_module(import_source("net.onnxtxt").module, "net.mlir")
    Path(name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    model = "net.mlir" if name in ("net.safetensors", "x.npy") else name
    assert cli.main(["run", model, "--input", "x=x.npy"]) == 1
    assert re.search(f"{name}(: it)? is a Git LFS pointer", capsys.readouterr().err)


def test_no_output_replaces_a_models_external_data(capsys):
    model = onnx.parser.parse_model(NET)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(W, "w"))
    onnx.save(model, "net.onnx", save_as_external_data=True, location="données", size_threshold=0)
    Path("link").symlink_to("données")
    for command in ("run --input x=x.npy -o données", "compile --emit ir -o link", "explain --html ./données"):
        assert cli.main([*command.split(), "net.onnx"]) == 1
        assert "would overwrite données" in capsys.readouterr().err
    assert Path("données").read_bytes() == W.tobytes()
    Path("y").touch()  # The model mentions this name, but not as a file's.
    assert cli.main(["compile", "net.onnx", "--emit", "ir", "-o", "y"]) == 0


@pytest.mark.filterwarnings("default")
def test_a_command_prints_a_warning_as_one_line(capsys):
    Path("net.onnxtxt").write_text(NET.replace("float[n,50] y", "float[n,7] y"), encoding="utf-8")
    assert cli.main(["compile", "net.onnxtxt", "--emit", "ir"]) == 0
    assert re.fullmatch(r"fusile: warning: Relu 'y' gives .*\[n, 7\].*\n", capsys.readouterr().err)
