import errno
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile, UserProvidedCacheLocator

from rackloop.core import jit
from rackloop.core.jit import kernel
from rackloop.storage import warm_up


def double(number):
    return 2 * number


def test_threads_that_define_kernels_at_once_cache_them_in_the_right_folder(monkeypatch, tmp_path):
    locate = UserProvidedCacheLocator.get_suitable_cache_subpath

    def locate_slowly(file):
        time.sleep(0.001)  # lets the other threads in
        return locate(file)

    expected = kernel(double).stats.cache_path
    monkeypatch.chdir(tmp_path)
    slowly = staticmethod(locate_slowly)
    monkeypatch.setattr(UserProvidedCacheLocator, "get_suitable_cache_subpath", slowly)
    with ThreadPoolExecutor(4) as threads:
        folders = {each.stats.cache_path for each in threads.map(kernel, [double] * 20)}
    assert folders == {expected}
    assert Path(expected).is_absolute()


def test_a_cached_kernel_runs_without_the_compiler_being_loaded():
    program = """if True:
        import sys
        from rackloop.storage import warm_up
        warm_up.writing()
        print("numba.np.arraymath" in sys.modules)
    """
    warm_up.writing()
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.parametrize("wraparound, expected", [(True, [3, 3]), (False, [0, 0])])
def test_a_module_may_do_without_negative_indexes(monkeypatch, wraparound, expected):
    def elements(row, table, index):
        return row[index], table[0, index]

    monkeypatch.setitem(globals(), "WRAPAROUND", wraparound)
    row = np.arange(4)[1:]  # so that the element before it is there to be read
    assert [*numba.njit(elements, boundscheck=False)(row, row[None], -1)] == expected


@pytest.mark.parametrize("index", [-1, np.int32(-1)], ids=["int64", "int32"])
def test_bounds_checks_then_catch_a_negative_index(monkeypatch, index):
    def clear(row, index):
        row[index] = 0

    monkeypatch.setitem(globals(), "WRAPAROUND", False)
    with pytest.raises(IndexError):
        numba.njit(clear, boundscheck=True)(np.arange(4)[1:], index)


@pytest.mark.parametrize("ending, kept", [("nbi", 0), ("nbc", 100)])
def test_a_damaged_cache_is_written_anew(monkeypatch, tmp_path, ending, kept):
    monkeypatch.setattr(jit, "_cache_folder", lambda: tmp_path)
    kernel(double)(1)
    [file] = tmp_path.rglob(f"*.{ending}")
    file.write_bytes(file.read_bytes()[:kept])
    for hits in (0, 1):
        again = kernel(double)
        assert (again(2), again.stats.cache_hits.total()) == (4, hits)


def test_a_kernel_runs_although_the_cache_cannot_take_it(monkeypatch, tmp_path):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(jit, "_cache_folder", lambda: tmp_path)
    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", fail)
    assert kernel(double)(2) == 4
