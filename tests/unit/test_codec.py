"""Array bundles survive a round trip through the storage encoding."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from service.core.bundle import ArrayBundle
from service.storage import codec
from service.storage.errors import UnsupportedVersionError

DTYPES = st.sampled_from(["bool", "int8", "uint8", "int16", "int32", "int64", "float32", "float64"])
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=8) | st.just((50, 50))


def assert_round_trip(bundle):
    decoded = codec.decode_bundle(codec.encode_bundle(bundle))
    assert decoded.metadata == bundle.metadata
    assert list(decoded.arrays) == list(bundle.arrays)
    for name, array in bundle.arrays.items():
        np.testing.assert_array_equal(decoded.arrays[name], array, strict=True)


@settings(max_examples=30)
@given(
    st.dictionaries(st.text(), arrays.arrays(DTYPES, SHAPES), max_size=3),
    st.dictionaries(st.text(), st.text() | st.integers(-(2**63), 2**63 - 1), max_size=3),
)
def test_any_bundle_round_trips(columns, metadata):
    assert_round_trip(ArrayBundle(columns, metadata))


@pytest.mark.parametrize("dtype", ["int64", "float64"])
@pytest.mark.parametrize("bits", [7, 8, 15, 31])
def test_values_at_integer_dtype_bounds_round_trip(dtype, bits):
    for bound in (2**bits - 1, 2**bits, -(2**bits), -(2**bits) - 1):
        assert_round_trip(ArrayBundle({"values": np.array([0, bound] * 600, dtype)}))


@pytest.mark.parametrize("value", [0.5, 1e-300, np.nan, np.inf, -np.inf])
def test_one_non_integer_among_integers_round_trips(value):
    assert_round_trip(ArrayBundle({"values": np.array([1.0] * 1200 + [value])}))


def test_non_contiguous_view_round_trips():
    assert_round_trip(ArrayBundle({"values": np.arange(2000).reshape(40, 50).T[::2]}))


def test_small_integers_take_one_byte_each():
    rewards = np.random.default_rng(0).integers(-128, 128, 10_000).astype(float)
    assert len(codec.encode_bundle(ArrayBundle({"rewards": rewards}))) < 10_200


@pytest.mark.parametrize("outlier", [0.25, -327.68, 327.68, 0.001, 0.1 + 0.2, 1e300, np.nan])
def test_decimal_fractions_round_trip(outlier):
    values = np.arange(-20_000, 20_000) / 100
    values[-2] = outlier
    assert_round_trip(ArrayBundle({"values": values, "float32": np.full(1200, 0.1, np.float32)}))


def test_decimal_fractions_take_two_bytes_each():
    cents = np.random.default_rng(0).integers(-30_000, 30_000, 10_000)
    assert len(codec.encode_bundle(ArrayBundle({"rewards": cents / 100}))) < 20_200


def test_newer_format_is_rejected():
    with pytest.raises(UnsupportedVersionError, match="Upgrade valuegrid"):
        codec.decode_bundle(
            bytes([codec.FORMAT_VERSION + 1]) + codec.encode_bundle(ArrayBundle({}))[1:]
        )
