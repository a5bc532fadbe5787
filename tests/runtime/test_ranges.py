import random

import numpy as np
import pytest

from shaderloom.runtime.ranges import FreeRanges, Hazards, boxes


def test_hazards_agree_with_a_byte_by_byte_model():
    rng, hazards = random.Random(0), Hazards()
    written, touched = set(), set()
    for _ in range(5000):
        start, writes = rng.randrange(100), rng.random() < 0.3
        end = start + rng.randint(1, 6)
        span = set(range(start, end))
        conflict = bool(span & (touched if writes else written))
        assert hazards.conflict([(start, end, writes)]) == conflict
        if conflict:
            hazards.clear()
            written, touched = set(), set()
        hazards.add([(start, end, writes)])
        touched |= span
        written |= span if writes else set()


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
