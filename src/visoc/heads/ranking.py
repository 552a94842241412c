"""Candidates in order of score, ties going to the earlier. A heap, because few of them are ever taken."""

from visoc.simd import Pointer, Var, Vec, i32, i64, index, loop, repeat_while, select, when

_LAST_NUMBER = (1 << 31) - 1


class Ranking:
    def __init__(self, memory: Pointer) -> None:
        self._keys, self.count = memory.view(i64), Var(index(0))

    def add(self, score: Vec) -> None:
        """The next candidate. Scores are not negative, so their bits are in the same order as they are."""
        self._keys[self.count.value] = (score.view(i32).to(i64) << 32) | (_LAST_NUMBER - self.count.value.to(i64))
        self.count.value += 1

    def close(self) -> None:
        """Call this once, after the last `add`."""
        parents = self.count.value // 2
        for number in loop(parents):
            self._sink(parents - 1 - number)

    def take_best(self) -> Vec:
        """Remove the best candidate, and return its number."""
        best = self._keys[0]
        self.count.value -= 1
        self._keys[0] = self._keys[self.count.value]
        self._sink(index(0))
        return index(_LAST_NUMBER - best.to(i32))

    def _sink(self, start: Vec) -> None:
        keys, count, place = self._keys, self.count.value, Var(start)
        with repeat_while(lambda: place.value * 2 + 1 < count):
            parent = place.value
            left, right = parent * 2 + 1, (parent * 2 + 2).min(count - 1)
            child = select(keys[right] > keys[left], right, left)
            above, below = keys[parent], keys[child]
            place.value = count
            with when(below > above):
                keys[parent], keys[child], place.value = below, above, child
