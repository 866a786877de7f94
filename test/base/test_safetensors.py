"""Our weights files against the format's own library."""

import numpy as np
import pytest
import safetensors.numpy

from fusile import DType, FusileError
from fusile.base import safetensors as ours
from support import assert_same, random_array

ARRAYS = {f"{dtype}/ü": random_array((3, 5), dtype) for dtype in DType} | {"empty": np.zeros((0, 2), np.int8)}


@pytest.mark.parametrize(
    ("save", "load"),
    [
        (ours.save, safetensors.numpy.load_file),
        (lambda path, arrays: safetensors.numpy.save_file(arrays, path), ours.load),
    ],
)
def test_each_reads_what_the_other_wrote(tmp_path, save, load):
    save(tmp_path / "w.safetensors", ARRAYS)
    loaded = load(tmp_path / "w.safetensors")
    assert loaded.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        assert_same(loaded[name], array)


def test_a_file_that_is_cut_short_is_an_error(tmp_path):
    path = tmp_path / "w.safetensors"
    ours.save(path, ARRAYS)
    whole = path.read_bytes()
    for length in range(0, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(FusileError, match="cut short"):
            ours.load(path)


def test_only_our_own_file_is_replaced(tmp_path):
    path = tmp_path / "model.safetensors"
    ours.save(path, ARRAYS)
    ours.save(path, {"other": np.ones(2)})
    assert list(ours.load(path)) == ["other"]
    safetensors.numpy.save_file(ARRAYS, path)
    with pytest.raises(FusileError, match="holds other weights"):
        ours.save(path, {"other": np.ones(2)})
    assert ours.load(path).keys() == ARRAYS.keys()
