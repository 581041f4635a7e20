"""The policy over CuPy's memory pools, on a model of them that counts calls to CUDA."""

import weakref
from contextlib import nullcontext

import pytest

from gpuboost.backends.cuda.pools import SLAB_BYTES, Pools

MEBIBYTE = 1 << 20


class Card:
    def __init__(self, capacity=1 << 40):
        self.capacity, self.mallocs, self.failures, self.blocks = capacity, 0, 0, []

    @property
    def held(self):
        return sum(block.size for block in self.blocks)


class Block:
    def __init__(self, pool, size):
        self.pool, self.size, self.chunks = pool, size, weakref.WeakSet()

    @property
    def used(self):
        return sum(chunk.size for chunk in self.chunks)


class Chunk:
    ptr = 0

    def __init__(self, block, size):
        self.size = size
        block.chunks.add(self)


class Pool:
    """Splits its blocks, and can free only those that are wholly unused."""

    def __init__(self, card):
        self.card = card

    def blocks(self):
        return [block for block in self.card.blocks if block.pool is self]

    def malloc(self, size):
        for block in self.blocks():
            if block.size - block.used >= size:
                return Chunk(block, size)
        if self.card.held + size > self.card.capacity:
            self.card.failures += 1
            raise MemoryError
        self.card.mallocs += 1
        self.card.blocks.append(Block(self, size))
        return Chunk(self.card.blocks[-1], size)

    def free_all_blocks(self):
        self.card.blocks = [b for b in self.card.blocks if b.used or b.pool is not self]

    def used_bytes(self):
        return sum(block.used for block in self.blocks())

    def total_bytes(self):
        return sum(block.size for block in self.blocks())

    def free_bytes(self):
        return self.total_bytes() - self.used_bytes()


def pools_on(card):
    return Pools(lambda: Pool(card), nullcontext, lambda: card.capacity - card.held)


def test_small_jobs_share_one_slab_until_it_is_released():
    pools = pools_on(card := Card())
    for _ in range(3):
        arrays = [pools.allocate(MEBIBYTE) for _ in range(50)]
        assert pools.used_and_held_bytes() == (len(arrays) * MEBIBYTE, SLAB_BYTES)
        del arrays
    assert card.mallocs == 1
    pools.release()
    assert card.held == 0


def test_a_large_job_gives_its_memory_back_when_its_arrays_go():
    pools = pools_on(card := Card())
    lasting = pools.allocate(1000)
    arrays = [pools.allocate(size * MEBIBYTE) for size in (500, 500, 30, 30, 30, 30)]
    arrays[0] = None
    arrays[0] = pools.allocate(500 * MEBIBYTE)
    assert card.mallocs == 4  # while the job runs, blocks are reused
    del arrays
    assert card.held == SLAB_BYTES
    del lasting


def test_a_card_with_no_room_for_a_slab_is_not_asked_for_one():
    pools = pools_on(card := Card(capacity=60 * MEBIBYTE))
    arrays = [pools.allocate(MEBIBYTE) for _ in range(50)]
    assert card.held == len(arrays) * MEBIBYTE
    assert card.failures == 0  # each costs CuPy two collections of garbage


def test_the_last_bytes_of_a_card_can_be_had():
    pools = pools_on(card := Card(capacity=200 * MEBIBYTE))
    pools.allocate(1000)  # leaves an idle slab in the way
    arrays = [pools.allocate(190 * MEBIBYTE), pools.allocate(10 * MEBIBYTE)]
    assert card.held == card.capacity
    with pytest.raises(MemoryError):
        arrays.append(pools.allocate(1))
