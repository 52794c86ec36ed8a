import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.caching import UserProvidedCacheLocator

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
