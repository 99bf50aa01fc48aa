import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from tsneural import InputError
from tsneural.nn import Weights, load_weights, save_weights

WEIGHTS = Weights(
    "toy",
    {"matrix": np.arange(6, dtype=np.float32).reshape(2, 3).T, "count": np.array(4)},
    {"settings": {"width": 3}, "error": {"median": 0.25}},
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "toy.safetensors"
    save_weights(path, WEIGHTS)
    return path


def test_a_file_gives_back_what_was_saved(saved):
    loaded = load_weights(saved, kind="toy")
    assert (loaded.info, loaded.checksum) == (WEIGHTS.info, WEIGHTS.checksum)
    for name, array in WEIGHTS.arrays.items():
        np.testing.assert_array_equal(loaded.arrays[name], array, strict=True)


def test_reading_needs_no_torch(saved):
    code = "import sys, tsneural.nn as nn; nn.load_weights(sys.argv[1], kind='toy'); print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code, saved], text=True).split()


def test_wrong_files_are_named_for_what_they_are(saved, tmp_path):
    with pytest.raises(InputError, match="holds toy weights"):
        load_weights(saved, kind="mainspring")
    with pytest.raises(InputError, match="cannot read"):
        load_weights(tmp_path / "absent", kind="toy")
    for header, message in (
        (None, "not a tsneural"),
        ({"tsneural": json.dumps({"format_version": 2})}, "newer"),
    ):
        safetensors.numpy.save_file({"a": np.zeros(2)}, tmp_path / "other", header)
        with pytest.raises(InputError, match=message):
            load_weights(tmp_path / "other", kind="toy")


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_damage_is_refused_or_harmless(saved, where, bits, truncate):
    content = bytearray(saved.read_bytes())
    index = int(where * len(content))
    content[index] ^= bits
    damaged = saved.with_name("damaged")
    damaged.write_bytes(content[:index] if truncate else content)
    try:
        loaded = load_weights(damaged, kind="toy")
    except InputError:
        return
    assert not truncate and loaded.checksum == WEIGHTS.checksum
