"""Tells whether a weight has changed, where possible without reading it.

torch's version counter misses inference tensors and writes through `.data`. Copy-on-write misses
neither: torch takes that mark off a storage whenever it hands out a pointer that could write.
"""

import threading
from collections.abc import Hashable
from contextlib import suppress
from weakref import WeakKeyDictionary

import torch
import xxhash

from shaderloom.torch.arrays import borrow

# For each marked storage, the hashes of its views since it was marked.
_hashes: WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, int]] = WeakKeyDictionary()
_lock = threading.Lock()


def is_watched(tensor: torch.Tensor) -> bool:
    """Whether its next fingerprint will cost nothing."""
    return bool(torch._C._is_cow_tensor(tensor))  # type: ignore[attr-defined]


def fingerprint(tensor: torch.Tensor) -> int:
    """A hash of the elements. It is kept for as long as nothing can have written to them."""
    storage = tensor.untyped_storage()
    view = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    with _lock:
        known = _hashes.setdefault(storage, {})
        if not is_watched(tensor):
            known.clear()
        if view not in known:
            dense = tensor.detach().resolve_conj().contiguous().as_strided([tensor.numel()], [1])
            known[view] = xxhash.xxh3_128_intdigest(borrow(dense.view(torch.uint8)))
            # Memory that NumPy or a file shares cannot be resized, and may change unseen.
            if storage.resizable():
                with suppress(RuntimeError):
                    # The clone is dropped at once, so taking the mark off copies nothing.
                    torch._lazy_clone(tensor)
        return known[view]
