"""Gathers the small batches that are waiting into one, which costs little more than each would."""

import threading
from collections.abc import Iterable

from streambayes.io.checkpoint.positions import SourcePositions
from streambayes.server.ingest.batches import Delivery

_SMALL_ROWS = 1024
_GATHERED_ROWS = 16 * _SMALL_ROWS


class DeliveryQueue:
    """The small deliveries that wait for the state's lock, in the order they came. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[Delivery, None] = {}

    def extend(self, deliveries: Iterable[Delivery]) -> None:
        with self._lock:
            self._waiting.update(dict.fromkeys(filter(_is_small, deliveries)))

    def take(self, first: Delivery, positions: SourcePositions) -> list[Delivery]:
        """Remove `first` and those that can be one batch with it, and return them.

        A producer's first batch goes alone, since there may be no room for another producer.
        """

        def is_known(each: Delivery) -> bool:
            return not each.sequence_id or each.sequence_id.producer in positions.producers

        with self._lock:
            self._waiting.pop(first, None)
            if not (self._waiting and _is_small(first) and is_known(first)):
                return [first]
            group, rows = [first], len(first.chunks[0].batch)
            for each in list(self._waiting):
                if rows < _GATHERED_ROWS and is_known(each) and first.is_like(each):
                    del self._waiting[each]
                    group.append(each)
                    rows += len(each.chunks[0].batch)
            return group


def _is_small(delivery: Delivery) -> bool:
    if len(delivery.chunks) != 1:
        return False
    (chunk,) = delivery.chunks
    return 0 < len(chunk.batch) <= _SMALL_ROWS and chunk.batch.num_columns > 0 and not chunk.broken
