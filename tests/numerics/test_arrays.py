import numpy as np

from frontlist.numerics.arrays import group_by, grown, pack, unpack


def test_group_by_is_a_stable_sort():
    keys = np.random.default_rng(0).integers(50, size=1000, dtype=np.int32)
    order, starts = group_by(keys, 60)
    assert np.array_equal(order, np.argsort(keys, kind="stable"))
    assert np.array_equal(np.diff(starts), np.bincount(keys, minlength=60))


def test_unpack_undoes_pack():
    for size in 1, 2, 11, 33:
        roots = np.random.default_rng(size).standard_normal((3, size, size))
        matrices = roots + roots.transpose(0, 2, 1)
        assert np.array_equal(unpack(pack(matrices)), matrices)


def test_growing_keeps_rows_and_adds_zeros():
    larger = grown(np.ones((2, 3)), 5)
    assert len(larger) >= 5
    assert larger.sum() == larger[:2].sum() == 6
