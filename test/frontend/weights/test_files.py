"""Files that the formats' own libraries write are read exactly, and bad ones get a clear error."""

import copy
import json
import os
import pickle
import struct

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from fusile import DType, FusileError, Weight, load_weights
from support import assert_same, random_array

KINDS = gguf.GGMLQuantizationType
W = random_array((6, 64))


def write_gguf(path, tensors, fill=lambda writer: None, **options):
    """Each tensor is an array, or its bytes and their type."""
    writer = gguf.GGUFWriter(path, "toy", **options)
    fill(writer)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_raw_safetensors(path, table, body):
    header = json.dumps(table).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + body)
    return path


def patch(path, old, new):
    content = path.read_bytes()
    assert content.count(old) == 1
    path.write_bytes(content.replace(old, new))


@pytest.fixture
def shards(tmp_path):
    save_file({"a": W, "unlisted": W}, tmp_path / "one.safetensors", {"format": "np"})
    save_file({"b": -W}, tmp_path / "two.safetensors")
    index = {"metadata": {"total_size": 7}, "weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    (path := tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    return path


def test_a_whole_model_goes_before_the_shards_that_were_left_beside_it(shards):
    save_file({"a": 2 * W}, shards.parent / "model.safetensors")
    assert_same(load_weights(shards.parent)["a"].to_numpy(), 2 * W)


def test_safetensors_of_every_dtype(tmp_path):
    arrays = {dtype.name: random_array((3, 5), dtype) for dtype in DType}
    arrays |= {"scalar": np.array(2.5, np.float32), "empty": np.zeros((0, 4), np.float32), "é": W}
    save_file(arrays, tmp_path / "w.safetensors", {"author": "me"})
    weights = load_weights(tmp_path / "w.safetensors")
    assert weights.keys() == arrays.keys() and weights.metadata == {"author": "me"}
    for name, array in arrays.items():
        weight = weights.require(name, array.shape)
        assert (weight.name, weight.dtype, weight.encoding) == (name, DType.of(array.dtype), None)
        assert_same(weight.to_numpy(), array)
        assert not weight.to_numpy().flags.writeable


def test_safetensors_that_code_could_not_read_in_place(tmp_path):
    table = {
        "flags": {"dtype": "BOOL", "shape": [3], "data_offsets": [0, 3]},
        "new": {"dtype": "F8_E4M3", "shape": [2], "data_offsets": [3, 5]},
        "first": {"dtype": "F32", "shape": [1], "data_offsets": [5, 9]},
        "gap": {"dtype": "U8", "shape": [1], "data_offsets": [9, 10]},
        "vast": {"dtype": "F32", "shape": [0, 2**62], "data_offsets": [14, 14]},
        "second": {"dtype": "F32", "shape": [1], "data_offsets": [10, 14]},
    }
    body = b"\0\1\7.." + struct.pack("<fxf", 1.5, 2.5)
    weights = load_weights(write_raw_safetensors(tmp_path / "w.safetensors", table, body))
    assert weights["flags"].to_numpy().tobytes() == b"\0\1\1"
    for name, number in (("first", 1.5), ("second", 2.5)):
        assert weights[name].to_numpy().flags.aligned and weights[name].to_numpy() == number
    with pytest.raises(FusileError, match=r"'new' has the type F8_E4M3, which is not supported; the types are .*BF16"):
        weights["new"]
    with pytest.raises(FusileError, match="'vast' is misshapen"):
        weights["vast"]


def test_gguf_tensors_are_what_its_package_reads(tmp_path):
    tensors = {dtype: W.astype(dtype) for dtype in ("float32", "float16", "float64", "int8", "int16", "int32", "int64")}
    tensors |= {kind.name: (gguf.quantize(W, kind), kind) for kind in (KINDS.Q8_0, KINDS.Q4_0, KINDS.BF16)}
    for kind in (KINDS.Q4_K, KINDS.Q6_K):  # The package cannot make these. Small bytes keep the scales finite.
        tensors[kind.name] = random_array((2, 3, 2 * gguf.GGML_QUANT_SIZES[kind][1]), DType.uint8) % 120, kind
    path = write_gguf(tmp_path / "w.bin", tensors, lambda writer: writer.add_custom_alignment(128))
    weights = load_weights(path)
    assert list(weights) == list(tensors)
    for tensor in gguf.GGUFReader(path).tensors:
        weight, kind = weights.require(tensor.name, tensor.shape[::-1].tolist()), tensor.tensor_type
        assert weight.encoding == (kind.name.lower() if kind.name[0] == "Q" else None)
        expected = gguf.dequantize(tensor.data, kind) if tensor.name.isupper() else tensor.data
        assert_same(weight.to_numpy(), expected.astype(weight.dtype.numpy))
    assert (weights["BF16"].dtype, weights["Q4_K"].dtype) == (DType.bfloat16, DType.float32)


def test_gguf_metadata_is_plain_values(tmp_path):
    lists = {"words": ["é", "", "b c"], "numbers": [1, -2], "floats": [0.5], "nested": [[1, 2], [3]]}

    def fill(writer):
        writer.add_uint64("big", 2**63)
        writer.add_bool("flag", True)
        writer.add_float32("half", 0.5)
        for name, values in lists.items():
            writer.add_array(name, values)

    metadata = load_weights(write_gguf(tmp_path / "w.gguf", {"w": W}, fill)).metadata
    expected = {"general.architecture": "toy", "big": 2**63, "flag": True, "half": 0.5, **lists}
    assert json.dumps(metadata) == json.dumps(expected)


def test_a_gguf_tensor_that_cannot_be_used_spoils_no_other(tmp_path):
    tensors = {name: (gguf.quantize(W, KINDS.Q8_0), KINDS.Q8_0) for name in ("future", "ragged")}
    path = write_gguf(tmp_path / "w.gguf", tensors | {"five": (gguf.quantize(W, KINDS.Q5_0), KINDS.Q5_0), "good": W})
    patch(path, b"future" + struct.pack("<IQQI", 2, 64, 6, 8), b"future" + struct.pack("<IQQI", 2, 64, 6, 999))
    patch(path, b"ragged" + struct.pack("<IQ", 2, 64), b"ragged" + struct.pack("<IQ", 2, 48))
    weights = load_weights(path)
    assert_same(weights["good"].to_numpy(), W)
    for name, problem in {
        "five": "has the quantization type Q5_0, which is not supported; the types are Q8_0, Q4_0, Q4_K, Q6_K, F32",
        "future": "has the quantization type number 999",
        "ragged": "is misshapen: q8_0 has blocks of 32, which do not divide a row of 48",
    }.items():
        assert name in weights
        with pytest.raises(FusileError, match=f"w.gguf: the weight '{name}' {problem}"):
            weights[name]


def test_a_split_gguf_file(tmp_path):
    write_gguf(tmp_path / "w.gguf", {"a": W, "b": -W}, split_max_tensors=1)
    for weights in (load_weights(tmp_path), load_weights(last := tmp_path / "w-00002-of-00002.gguf")):
        assert list(weights) == ["a", "b"] and weights.metadata["general.architecture"] == "toy"
        assert_same(weights["b"].to_numpy(), -W)
    last.unlink()
    with pytest.raises(FusileError, match=r"cannot read .*w-00002-of-00002.gguf: No such file"):
        load_weights(tmp_path)


def test_big_endian_gguf(tmp_path):
    with pytest.raises(FusileError, match=r"w\.gguf is big-endian; convert it"):
        load_weights(write_gguf(tmp_path / "w.gguf", {"w": W}, endianess=gguf.GGUFEndian.BIG))


@pytest.mark.parametrize("name", ["w.gguf", "w.safetensors"])
def test_damage_anywhere_is_an_error_or_harmless(tmp_path, name):
    path = tmp_path / name
    if name == "w.gguf":
        write_gguf(path, {"w": W[:1, :8]}, lambda writer: writer.add_array("words", ["a", "b"]))
    else:
        save_file({"w": W[:1, :8]}, path)
    whole = path.read_bytes()
    cut = [whole[:size] for size in range(len(whole))]
    changed = [whole[:at] + bytes([byte]) + whole[at + 1 :] for at in range(len(whole)) for byte in (0, 9, 255)]
    paths = [tmp_path / f"{number}.{name}" for number in range(len(cut + changed))]
    for each, content in zip(paths, cut + changed, strict=True):
        each.write_bytes(content)
    for number, each in enumerate(paths):
        try:
            arrays = [weight.to_numpy() for weight in load_weights(each).values()]
        except FusileError as error:
            assert each.name in str(error)
        else:
            assert number >= len(cut) and sum(array.nbytes for array in arrays) <= len(whole)


def test_paths_that_are_no_weights(tmp_path):
    (tmp_path / "pointer.gguf").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "text.gguf").write_text("<html>Not found</html>")
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe")
    for path, problem in {
        tmp_path / "none.gguf": "cannot read .*none.gguf: No such file",
        tmp_path / "pointer.gguf": "is a Git LFS pointer",
        tmp_path / "text.gguf": "is not a valid GGUF file",
        tmp_path / "empty": "has no .safetensors or .gguf file",
        tmp_path / "pipe": "it is not a regular file",
        tmp_path: "has several weight files .* name one of pointer.gguf, text.gguf",
        3: "takes the path of a file or a folder, not 3",
    }.items():
        with pytest.raises(FusileError, match=problem):
            load_weights(path)


def test_missing_and_misshapen_weights(tmp_path):
    save_file({"layers.0.up.weight": W}, tmp_path / "model.safetensors")
    weights = load_weights(tmp_path)
    with pytest.raises(FusileError, match=r"no weight 'layer.0.up.weight'; did you mean 'layers.0.up.weight'\?$"):
        weights["layer.0.up.weight"]
    with pytest.raises(FusileError, match=r"no weight 'head'; its names are like 'layers.0.up.weight'"):
        weights.require("head", [1])
    with pytest.raises(FusileError, match=r"'layers.0.up.weight' has shape \[6, 64\], but \[64, 6\] is required"):
        weights.require("layers.0.up.weight", (64, 6))
    assert weights.get("head") is None and "head" not in weights


def test_shards(shards):
    shards.write_bytes(shards.read_text().encode("utf-8-sig"))
    for weights in (load_weights(shards), load_weights(str(shards.parent))):
        assert list(weights) == ["a", "b"] and weights.metadata == {"format": "np", "total_size": 7}
        assert_same(weights["b"].to_numpy(), -W)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"weight_map": {"a": "three.safetensors"}}', "cannot read .*three.safetensors: No such file"),
        ('{"weight_map": {"a": "two.safetensors"}}', "says that 'a' is in two.safetensors, which has no such tensor"),
        ('{"weight_map": {"a": "../one.safetensors"}}', "outside its folder"),
        ('{"weight_map": {"a": "a\\u0000"}}', "cannot read"),
        ('{"weight_map": {"a": 1}}', 'needs a "weight_map"'),
        ('{"weight_map": {}, "metadata": 1}', '"metadata" must be an object'),
        ("[]", 'needs a "weight_map"'),
        ('{"weight_map": ', "is not valid JSON"),
        ("[" * 5000, "nested"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_indices(shards, text, problem):
    shards.write_text(text)
    with pytest.raises(FusileError, match=problem):
        load_weights(shards)


def test_quantizing_is_what_gguf_does():
    rows = random_array((3, 1500, 64), DType.bfloat16)  # More than are converted at once.
    weight, expected = Weight.from_numpy(rows), rows.astype(np.float32)
    for kind in (KINDS.Q8_0, KINDS.Q4_0):
        weight, expected = weight.quantize(kind.name), gguf.dequantize(gguf.quantize(expected, kind), kind)
        assert (weight.encoding, weight.shape) == (kind.name.lower(), rows.shape)
        assert_same(weight.to_numpy(), expected)


@pytest.mark.parametrize(
    ("array", "encoding", "problem"),
    [
        (W, "q3", "unknown quantization type 'q3'; the types are q8_0"),
        (W[:, :48], "q8_0", "q8_0 has blocks of 32, which do not divide a row of 48"),
        (W.astype(np.int32), "q8_0", r"it must be rows of floats, but it is int32\[6, 64\]"),
        (W.reshape(-1)[:256], "q4_k", "q4_k can be read but not made"),
        (W * np.inf, "q4_0", "q4_0 cannot hold NaN"),
    ],
)
def test_what_cannot_be_quantized(array, encoding, problem):
    with pytest.raises(FusileError, match=f"cannot quantize 'up': {problem}"):
        Weight.from_numpy(array, "up").quantize(encoding).to_numpy()


@pytest.mark.parametrize(("bits", "low", "high"), [(4, 0, 15), (8, -128, 127)])
def test_weights_from_codes(bits, low, high):
    rng = np.random.default_rng(0)
    codes, zeros = (rng.integers(low, high, shape, endpoint=True) for shape in ((5, 128), (5, 2)))
    scales = random_array((5, 2), DType.float16)
    weight = Weight.from_codes(codes, scales, zeros, bits=bits)
    assert weight.encoding == f"int{bits}_g64"
    assert_same(weight.to_numpy(), (codes - zeros.repeat(64, 1)).astype(np.float32) * scales.repeat(64, 1))
    for arguments, problem in [
        ((codes + 16, scales, 0), f"the codes must be from {low} to {high}"),
        ((codes, np.full((5, 2), 1e300), 0), "the scales must be finite"),
        ((codes, scales, 0.5), "the zero points must be integers"),
        ((codes, scales.T, 0), r"scales \[2, 5\] do not cut the rows of codes \[5, 128\]"),
        ((codes[:, :32], scales, 0), f"unknown quantization type 'int{bits}_g16'"),
    ]:
        with pytest.raises(FusileError, match=f"cannot make the weight 'weight': {problem}"):
            Weight.from_codes(*arguments, bits=bits)
    with pytest.raises(FusileError, match="bits must be 4 or 8"):
        Weight.from_codes(codes, scales, zeros, bits=[bits])


def test_a_weight_is_its_own_copy_and_says_that_it_cannot_be_pickled():
    weight = Weight.from_numpy(np.ones(3, np.float32), "w")
    assert copy.copy(weight) is copy.deepcopy([weight])[0] is weight
    with pytest.raises(FusileError, match="'w' cannot be pickled"):
        pickle.dumps(weight)
