"""A heap and a linked list whose members carry their own links.

They stand in for `heapq` and `deque` because the replay removes members from the middle, and because compiled code
compares and links these without allocating anything.
"""

from __future__ import annotations

from typing import Generic, TypeVar, cast


class Link:
    """A member of at most one Chain at a time."""

    def __init__(self) -> None:
        self.ahead: Link | None = None
        self.behind: Link | None = None


class Node(Link):
    """Also a member of at most one Heap at a time. With up to two subclasses, mypyc checks its type inline."""

    def __init__(self, order: int) -> None:
        super().__init__()
        self.key = 0.0
        self.order = order  # breaks ties, so that none is left to chance
        self.slot = -1


L = TypeVar("L", bound=Link)
N = TypeVar("N", bound=Node)


def _precedes(a: Node, b: Node) -> bool:
    return a.key < b.key or (a.key == b.key and a.order < b.order)


class Heap(Generic[N]):
    def __init__(self) -> None:
        self.nodes: list[N] = []  # never shrinks, because a short list would be reallocated at every other event
        self.size = 0
        self.first_key = 0.0

    def members(self) -> list[N]:
        return self.nodes[: self.size]

    def first(self) -> N:
        return self.nodes[0]

    def due(self, key: float) -> bool:
        return self.size > 0 and self.first_key <= key

    def push(self, node: N, key: float) -> None:
        node.key = key
        if self.size == len(self.nodes):
            self.nodes.append(node)
        self.size += 1
        self._settle(node, self.size - 1)

    def pop(self) -> N:
        first = self.nodes[0]
        self.remove(first)
        return first

    def remove(self, node: N) -> None:
        self.size -= 1
        if node.slot < self.size:
            self._settle(self.nodes[self.size], node.slot)
        node.slot = -1

    def _settle(self, node: N, slot: int) -> None:
        nodes = self.nodes
        while slot > 0:
            parent = nodes[(slot - 1) >> 1]
            if not _precedes(node, parent):
                break
            self._place(parent, slot)
            slot = (slot - 1) >> 1
        while slot + slot + 1 < self.size:
            below = slot + slot + 1
            child = nodes[below]
            if below + 1 < self.size and _precedes(nodes[below + 1], child):
                below += 1
                child = nodes[below]
            if not _precedes(child, node):
                break
            self._place(child, slot)
            slot = below
        self._place(node, slot)

    def _place(self, node: N, slot: int) -> None:
        self.nodes[slot] = node
        node.slot = slot
        if slot == 0:
            self.first_key = node.key


class Chain(Generic[L]):
    def __init__(self) -> None:
        self.head: Link | None = None
        self.tail: Link | None = None
        self.size = 0

    def first(self) -> L:
        return cast(L, self.head)

    def last(self) -> L:
        return cast(L, self.tail)

    def append(self, member: L) -> None:
        self._link(self.tail, member)
        self.tail = member
        self.size += 1

    def prepend(self, member: L) -> None:
        self._link(member, self.head)
        self.head = member
        self.size += 1

    def remove(self, member: L) -> None:
        self._link(member.ahead, member.behind)
        member.ahead = None
        member.behind = None
        self.size -= 1

    def _link(self, ahead: Link | None, behind: Link | None) -> None:
        if ahead is None:
            self.head = behind
        else:
            ahead.behind = behind
        if behind is None:
            self.tail = ahead
        else:
            behind.ahead = ahead
