import os
import pickle

import numpy as np
import pytest

from bfm2.tasks.readers.pickles import load_array, read_faced

ARRAY = np.random.default_rng(0).normal(size=(2, 3, 4))


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize(
    "array",
    [ARRAY, ARRAY.T, ARRAY.transpose(1, 2, 0), ARRAY[:, ::2], ARRAY.astype(">f4")],
    ids=["C", "Fortran", "permuted", "strided", "big-endian"],
)
def test_arrays_come_back_exactly(tmp_path, array, protocol):
    (tmp_path / "sub000.pkl").write_bytes(pickle.dumps(array, protocol))
    np.testing.assert_array_equal(load_array(tmp_path / "sub000.pkl"), array)


def test_a_pickle_from_numpy_1_is_read(tmp_path):
    content = pickle.dumps(ARRAY, 3).replace(b"numpy._core", b"numpy.core")
    (tmp_path / "sub000.pkl").write_bytes(content)
    np.testing.assert_array_equal(load_array(tmp_path / "sub000.pkl"), ARRAY)


@pytest.mark.parametrize("function", [os.mkdir, np.savez])
def test_code_in_a_pickle_is_not_run(tmp_path, function):
    class Writes:
        def __reduce__(self):
            return function, (str(tmp_path / "trace"),)

    (tmp_path / "sub000.pkl").write_bytes(pickle.dumps(Writes()))
    with pytest.raises(ValueError, match=f"sub000.pkl.*calls .*{function.__name__}"):
        load_array(tmp_path / "sub000.pkl")
    assert [path.name for path in tmp_path.iterdir()] == ["sub000.pkl"]


@pytest.mark.parametrize(
    "content",
    [pickle.dumps(ARRAY.astype(object)), pickle.dumps([1]), pickle.dumps(ARRAY)[:99]],
    ids=["objects", "list", "truncated"],
)
def test_anything_but_an_array_of_floats_is_refused(tmp_path, content):
    (tmp_path / "sub000.pkl").write_bytes(content)
    with pytest.raises(ValueError, match="not a pickle of one array of floats"):
        load_array(tmp_path / "sub000.pkl")


def test_an_array_of_another_shape_is_refused(tmp_path):
    (tmp_path / "sub000.pkl").write_bytes(pickle.dumps(ARRAY))
    with pytest.raises(ValueError, match=r"\(2, 3, 4\), not 28 clips"):
        read_faced(tmp_path / "sub000.pkl")
