import copy
import subprocess
import sys

import numpy as np
import pytest

from fusile import FusileError, PageManager


def manager_with(*names, **options):
    manager = PageManager(5, 4, **options)
    for name in names:
        manager.add(name)
    return manager


def test_a_step_describes_the_batch_in_the_order_given():
    manager = manager_with("a", 7)
    manager.step({"a": 5})
    step = manager.step({7: np.int64(3), "a": 1})
    assert [each.tolist() for each in step] == [[0, 3, 4], [0, 5], [[2, -1], [0, 1]], [0, 1, 2, 5]]
    assert {each.dtype for each in step} == {np.dtype(np.int32)}
    assert (manager.lengths, manager.free_pages) == ({"a": 6, 7: 3}, 2)
    assert [each.shape for each in manager.step({})] == [(1,), (0,), (0, 0), (0,)]


def test_with_a_longest_length_the_table_keeps_its_width():
    manager = manager_with("a", max_length=10)
    assert [manager.step({"a": count}).pages.shape for count in (0, 1, 9)] == [(1, 3)] * 3


def test_under_random_traffic_no_page_is_lost_or_owned_twice():
    rng, manager, lengths = np.random.default_rng(0), PageManager(20, 3), {}
    for name in rng.integers(6, size=1000).tolist():
        if name not in lengths:
            manager.add(name)
            lengths[name] = 0
        elif rng.random() < 0.1:
            manager.remove(name)
            del lengths[name]
        elif rng.random() < 0.2:
            manager.truncate(name, length := int(rng.integers(lengths[name] + 1)))
            lengths[name] = length
        elif -(-(lengths[name] + (count := int(rng.integers(8)))) // 3) + lengths[name] // -3 <= manager.free_pages:
            manager.step({name: count})
            lengths[name] += count
        pages = manager.step(dict.fromkeys(lengths, 0)).pages
        assert manager.lengths == lengths
        assert (pages >= 0).sum(1).tolist() == [-(-length // 3) for length in lengths.values()]
        assert len(set(pages[pages >= 0])) == (pages >= 0).sum() == 20 - manager.free_pages


@pytest.mark.parametrize(
    ("message", "mistake"),
    [
        ("the cache is full: the step needs 4 more pages of 4 tokens, but 3 are", lambda m: m.step({"a": 4, "b": 9})),
        ("sequence 'a' would have 13 tokens, but the context length is 12", lambda m: m.step({"b": 1, "a": 8})),
        ("there is no sequence 'c'", lambda m: m.step({"a": 1, "c": 1})),
        ("a number of new tokens must be an integer from 0", lambda m: m.step({"a": 4, "b": -1})),
        ("a number of new tokens must be an integer", lambda m: m.step({"a": [1, 2]})),
        ("a step takes a dict", lambda m: m.step(["a"])),
        ("there already is a sequence 'a'", lambda m: m.add("a")),
        ("must be hashable", lambda m: m.add([])),
        ("there is no sequence 'c'", lambda m: m.remove("c")),
        ("cannot truncate sequence 'a' to 6 tokens, since it has 5", lambda m: m.truncate("a", 6)),
        ("the length must be an integer from 0", lambda m: m.truncate("a", -1)),
        ("page_size must be an integer from 1", lambda _: PageManager(4, 0)),
    ],
)
def test_a_mistake_changes_nothing(message, mistake):
    manager = manager_with("a", "b", max_length=12)
    manager.step({"a": 5})
    before = copy.deepcopy(vars(manager))
    with pytest.raises(FusileError, match=message):
        mistake(manager)
    assert vars(manager) == before


def test_it_does_not_import_the_compiler():
    code = "import sys, fusile; fusile.PageManager(1, 1); sys.exit('xdsl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
