import random
from functools import partial

import numpy as np
import pytest

from shaderloom.runtime.ranges import FreeRanges, Hazards, boxes


def test_hazards_agree_with_a_byte_by_byte_model():
    rng, hazards = random.Random(0), Hazards()
    written, touched = set(), set()

    def spans(count):
        return [(start, start + rng.randint(1, 6)) for start in rng.sample(range(100), count)]

    def bytes_of(ranges):
        return {byte for span in ranges for byte in range(*span)}

    for _ in range(5000):
        reads, writes, barriers = spans(rng.randrange(3)), spans(rng.random() < 0.3), []
        hazards.admit(reads, writes, partial(barriers.append, True))
        assert bool(barriers) == bool(bytes_of(reads) & written or bytes_of(writes) & touched)
        if barriers:
            written, touched = set(), set()
        touched |= bytes_of(reads + writes)
        written |= bytes_of(writes)


def test_free_ranges_never_overlap_and_merge_again():
    rng, free, taken = random.Random(0), FreeRanges(), {}
    free.give(0, 4096)
    for _ in range(3000):
        size, alignment = rng.randint(1, 300), rng.choice([1, 16, 64])
        start = free.take(size, alignment, 4096) if rng.random() < 0.6 else None
        if start is not None:
            assert start % alignment == 0
            assert all(end <= start or start + size <= other for other, end in taken.items())
            taken[start] = start + size
        elif taken:
            start = rng.choice(list(taken))
            free.give(start, taken.pop(start))
    for start, end in taken.items():
        free.give(start, end)
    assert free.take(4096, 1, 4096) == 0


@pytest.mark.parametrize("shape", [(7,), (3, 4), (2, 3, 4), (2, 1, 3, 1)])
def test_boxes_cover_every_run_in_order(shape):
    numbers = np.arange(np.prod(shape)).reshape(shape)
    for start in range(numbers.size):
        for stop in range(start, numbers.size + 1):
            covered = []
            for corner, size in boxes(shape, start, stop):
                covered += numbers[tuple(map(slice, corner, np.add(corner, size)))].ravel().tolist()
            assert covered == list(range(start, stop))
