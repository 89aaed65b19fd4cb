"""Hashes that tell a row or a link again in other data, and the record that holds them."""

import base64

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from datamodules.core.graph import Features
from datamodules.core.input_hashes import mixed

#: A run records up to this many hashes, of under 11 bytes each.
MAX_RECORDED = 2_000_000
_CELLS_AT_ONCE = 2**22


def of_texts(texts: pa.Array) -> np.ndarray:
    from pandas.util import hash_array

    # Beside a gap, pandas writes the id 7 as 7.0.
    texts = pc.replace_substring_regex(texts.fill_null(""), r"^(-?\d+)\.0+$", r"\1")
    return hash_array(texts.to_numpy(zero_copy_only=False), categorize=False)


def of_numbers(numbers: np.ndarray) -> np.ndarray:
    return mixed(numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15))


def of_features(features: Features) -> np.ndarray:
    """One for each row, which is the same whether the matrix is dense or sparse."""
    height, width = features.shape
    factors = of_numbers(np.arange(width)) | np.uint64(1)

    def bits(values: np.ndarray) -> np.ndarray:
        return (values.astype(np.float32) + 0.0).view(np.uint32).astype(np.uint64)

    if not isinstance(features, np.ndarray):
        arrays = bits(features.data), features.indices, features.indptr
        return mixed(scipy.sparse.csr_array(arrays, features.shape) @ factors)
    parts = np.array_split(features, 1 + height * width // _CELLS_AT_ONCE)
    return mixed(np.concatenate([bits(part) @ factors for part in parts]))


def of_groups(hashes: np.ndarray, pointer: np.ndarray) -> np.ndarray:
    """One for each stretch that `pointer` marks."""
    return mixed(np.diff(np.append(np.uint64(0), hashes.cumsum())[pointer]))


def recorded(hashes: np.ndarray, earlier: str = "") -> str:
    """As text, which a checkpoint loads without unpickling an array, and copies at no cost."""
    both = np.unique(np.append(read(earlier), hashes))
    return base64.b64encode(both.astype("<u8").tobytes()).decode()


def among(record: str, hashes: np.ndarray) -> np.ndarray:
    """For hashes of shape (ways, items), whether the record knows each item in any way."""
    if len(known := read(record)) == 0:
        return np.zeros(hashes.shape[1], bool)
    return (known.take(known.searchsorted(hashes), mode="clip") == hashes).any(axis=0)


def read(record: str) -> np.ndarray:
    """The hashes, sorted."""
    return np.frombuffer(base64.b64decode(record), "<u8")
