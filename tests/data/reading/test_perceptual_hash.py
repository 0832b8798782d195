import numpy as np

from data.reading.perceptual_hash import alike, hashes_of


def test_the_trees_find_flipped_noisy_copies_among_thousands():
    random = np.random.default_rng(0)
    originals = random.integers(40, 216, (2200, 32, 32))
    flips = np.arange(2200) % 4
    axes = [(), (1,), (0,), (0, 1)]
    copies = np.array(
        [np.flip(each, axes[flip]) for each, flip in zip(originals, flips, strict=True)]
    )
    copies += random.integers(-10, 11, copies.shape)
    rows, others, found, _ = alike(hashes_of(copies), hashes_of(originals), 0.75)
    assert len(rows) >= 2198 and (rows == others).all() and (found == flips[rows]).all()
