"""Which nodes of one tree to split next, when the host decides."""

import heapq
import math
from bisect import bisect_left
from collections import deque
from itertools import compress, count
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.params import Params


class NodeQueue(Protocol):
    """Nodes are numbered as they are made, each split adding its left and then its right child."""

    def learn(self, gains: list[float]) -> None:
        """Take the best gains of the frontier nodes, 0 where there is no split."""

    def wanted(self) -> deque[int]:
        """Nodes to split, most urgent first. The caller pops those that it splits."""

    def kept(self) -> list[int] | None:
        """Once none is wanted: the splits of the finished tree, in order. None keeps all."""


class Outline:
    """The shape of a growing tree."""

    def __init__(self, max_depth: int) -> None:
        self.max_depth = max_depth or math.inf
        self.depth = [0]
        self.left = [0]
        self.first_frontier = 0

    def split(self, nodes: list[int]) -> None:
        self.first_frontier = len(self.depth)
        for node in nodes:
            self.left[node] = len(self.depth)
            self.depth += [self.depth[node] + 1] * 2
        self.left += [0, 0] * len(nodes)

    def read(self, nodes: NDArray[np.void], steps: int) -> list[float]:
        """Take the shape that steps on frontier nodes alone have left; returns the gains."""
        left, count = nodes["left"].tolist(), 1
        for node, child in enumerate(left):
            if node == count:  # the rest are left over from earlier trees
                break
            count += 2 * (child > 0)
        self.left, self.depth = left[:count], nodes["depth"][:count].tolist()
        self.first_frontier = bisect_left(self.depth, steps)
        gains: list[float] = nodes["split"]["gain"][:count].tolist()
        return gains

    @property
    def may_deepen(self) -> bool:
        return min(self.depth[self.first_frontier :], default=math.inf) < self.max_depth


class EverySplit:
    """Takes every allowed split, level by level."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.waiting: deque[int] = deque()

    def learn(self, gains: list[float]) -> None:
        self.waiting.extend(compress(count(self.outline.first_frontier), gains))

    def wanted(self) -> deque[int]:
        return self.waiting

    def kept(self) -> list[int] | None:
        return None


class LimitedLeaves:
    """Gives the tree that splitting one node at a time would, in a few steps of many nodes.

    Each step replays that order over the nodes known so far, and asks for every split that it
    reaches. Later steps may find better ones, and the surplus is dropped at the end.
    """

    def __init__(self, outline: Outline, max_leaves: int, best_first: bool) -> None:
        self.outline, self.max_splits, self.best_first = outline, max_leaves - 1, best_first
        self.gain: list[float] = []
        self.order: list[int] = []

    def learn(self, gains: list[float]) -> None:
        self.gain += gains

    def wanted(self) -> deque[int]:
        gain, left, best_first = self.gain, self.outline.left, self.best_first
        order: list[int] = []
        self.order = order
        # Ties, and all of depthwise growth, go by the order in which nodes would have been made.
        heap = [(0.0, 0, 0)] if gain[0] else []
        while heap and len(order) < self.max_splits:
            node = heapq.heappop(heap)[2]
            order.append(node)
            if first := left[node]:
                for side in (0, 1):
                    if child_gain := gain[first + side]:
                        urgency = -child_gain if best_first else 0.0
                        heapq.heappush(heap, (urgency, 2 * len(order) + side, first + side))
        return deque([node for node in order if not left[node]])

    def kept(self) -> list[int] | None:
        return self.order


def make_queue(params: Params, outline: Outline) -> NodeQueue:
    if params.max_leaves == 0:  # with no limit the order of splits does not matter
        return EverySplit(outline)
    return LimitedLeaves(outline, params.max_leaves, params.grow_policy == "lossguide")
