"""A heap and a linked list whose members carry their own links.

They stand in for `heapq` and `deque` because the replay removes members from the middle, and because compiled code
compares and links these without boxing a number or allocating a tuple.
"""

from __future__ import annotations

from typing import Generic, TypeVar, cast


class Node:
    """A member of at most one Heap and one Chain at a time."""

    def __init__(self, order: int) -> None:
        self.key = 0.0
        self.order = order  # breaks ties, so that none is left to chance
        self.slot = -1
        self.ahead: Node | None = None
        self.behind: Node | None = None


T = TypeVar("T", bound=Node)


def _precedes(a: Node, b: Node) -> bool:
    return a.key < b.key or (a.key == b.key and a.order < b.order)


class Heap(Generic[T]):
    def __init__(self) -> None:
        self.nodes: list[T] = []

    def due(self, key: float) -> bool:
        return len(self.nodes) > 0 and self.nodes[0].key <= key

    def push(self, node: T, key: float) -> None:
        node.key = key
        self.nodes.append(node)
        self._settle(node, len(self.nodes) - 1)

    def pop(self) -> T:
        first = self.nodes[0]
        self.remove(first)
        return first

    def remove(self, node: T) -> None:
        last = self.nodes.pop()
        if last is not node:
            self._settle(last, node.slot)
        node.slot = -1

    def _settle(self, node: T, slot: int) -> None:
        nodes = self.nodes
        while slot > 0:
            parent = nodes[(slot - 1) >> 1]
            if not _precedes(node, parent):
                break
            nodes[slot] = parent
            parent.slot = slot
            slot = (slot - 1) >> 1
        size = len(nodes)
        while slot + slot + 1 < size:
            below = slot + slot + 1
            child = nodes[below]
            if below + 1 < size and _precedes(nodes[below + 1], child):
                below += 1
                child = nodes[below]
            if not _precedes(child, node):
                break
            nodes[slot] = child
            child.slot = slot
            slot = below
        nodes[slot] = node
        node.slot = slot


class Chain(Generic[T]):
    def __init__(self) -> None:
        self.head: Node | None = None
        self.tail: Node | None = None
        self.size = 0

    def first(self) -> T:
        return cast(T, self.head)

    def last(self) -> T:
        return cast(T, self.tail)

    def append(self, node: T) -> None:
        self._link(self.tail, node)
        self._link(node, None)
        self.size += 1

    def prepend(self, node: T) -> None:
        self._link(node, self.head)
        self._link(None, node)
        self.size += 1

    def remove(self, node: T) -> None:
        self._link(node.ahead, node.behind)
        node.ahead = None
        node.behind = None
        self.size -= 1

    def _link(self, ahead: Node | None, behind: Node | None) -> None:
        if ahead is None:
            self.head = behind
        else:
            ahead.behind = behind
        if behind is None:
            self.tail = ahead
        else:
            behind.ahead = ahead
