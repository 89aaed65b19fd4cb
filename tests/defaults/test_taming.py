import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from datamodules.core.scaling import apply_scaling, fit_scaling, is_skewed_amount

TRAIN = np.arange(0, 2000, 2)


def tamed(features):
    scaling = fit_scaling("tamed", features, TRAIN)
    return apply_scaling(scaling, features), scaling


def columns(seed=0):
    normal = np.random.default_rng(seed).normal(size=(4, 2000))
    shapes = [normal[0], np.exp(2 * normal[1]), -np.exp(2 * normal[2]), np.sinh(2 * normal[3])]
    return np.stack(shapes, 1), normal.T


def test_each_shape_comes_out_as_the_normal_values_behind_it():
    features, normal = columns()
    normal[:, 2] *= -1
    result, scaling = tamed(features.astype(np.float32))
    assert result.dtype == np.float32
    assert scaling["skewed"] == 3
    assert (np.sqrt(((result - normal) ** 2).mean(0)) < 0.2).all()
    assert (abs(scipy.stats.skew(result)) < 0.5).all()


@given(st.integers(0, 99), st.floats(-6, 9), st.floats(-100, 100))
def test_units_and_origins_make_no_difference_and_order_is_kept(seed, power, shift):
    features = columns(seed)[0]
    result = tamed(features)[0]
    np.testing.assert_allclose(tamed((features + shift) * 10**power)[0], result, atol=1e-6)
    assert (np.diff(np.take_along_axis(result, features.argsort(0), 0), axis=0) >= 0).all()


def test_a_wild_cell_leaves_the_others_alone_and_other_nodes_fit_nothing():
    features = columns()[0]
    before, scaling = tamed(features)
    features[1::2] = 1e9
    assert tamed(features)[1] == scaling
    features[0] = 1e9
    after = tamed(features)[0]
    assert abs(after[2::2] - before[2::2]).max() < 0.2


def test_flags_stay_and_constant_or_nearly_constant_columns_stay_finite():
    features = np.zeros((2000, 4), np.float32)
    features[::3, 0], features[:, 1], features[4, 2] = 1, 7, 1e7
    result = tamed(features)[0]
    np.testing.assert_allclose(result[:, 0], features[:, 0], atol=1e-6)
    assert not result[:, [1, 3]].any()
    assert np.flatnonzero(result[:, 2]).tolist() == [4]
    assert 0.5 < result[4, 2] < 2


def test_words_stay_sparse_beside_columns_and_storage_makes_no_difference():
    words = np.random.default_rng(0).poisson(0.05, (2000, 300))
    features = np.hstack([columns()[0], words]).astype(np.float32)
    features[::5, 0] = 0
    dense, scaling = tamed(features)
    sparse, same = tamed(scipy.sparse.csr_array(features))
    assert scaling == same
    assert scaling["measured"] == [0, 1, 2, 3]
    np.testing.assert_allclose(sparse.toarray(), dense, atol=1e-5)
    assert sparse[:, 4:].nnz == np.count_nonzero(words)
    assert np.square(dense[TRAIN, 4:]).sum(1).mean() == pytest.approx(1, abs=1e-4)


def test_only_amounts_with_a_long_tail_ask_for_a_logarithm():
    normal, tailed, negative, signed = columns()[0].T
    assert is_skewed_amount(100 * tailed)
    assert is_skewed_amount(tailed / 1e6)
    others = (normal + 10, negative, signed, np.ones(5), np.zeros(5), tailed + 1e6)
    assert not any(map(is_skewed_amount, others))
