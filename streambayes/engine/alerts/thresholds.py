"""Learns the level that a signal passes at a given rate, from its maxima in blocks of events.

Maxima of blocks are nearly independent even where events are not, and a burst counts only once.
Blocks start as single events and double in length, until they are long enough for the threshold to
lie among their maxima. From then on the oldest is dropped for each new one.
"""

import math

from streambayes.engine.alerts.records import BLOCKS, Record, Records
from streambayes.engine.native.loops import inlined
from streambayes.io.columns.numbers import Floats

_FEWEST_MAXIMA = 6
_TIE = 1e-12
"""A signal that equals its threshold but for rounding has not passed it."""


@inlined
def end_block(key: Record, signals: Records, longest: float) -> bool:
    """Store the maxima of a full block. Return False if the block has doubled and goes on."""
    if key["blocks"] == BLOCKS and key["block_length"] * math.sqrt(2) < longest:
        for index in range(len(signals)):
            maxima = signals[index]["maxima"]
            for block in range(BLOCKS // 2):
                maxima[block] = max(maxima[2 * block], maxima[2 * block + 1])
        key["blocks"] = BLOCKS // 2
        key["block_length"] *= 2
        if key["block_events"] < key["block_length"]:
            return False
    elif key["blocks"] == BLOCKS:
        for index in range(len(signals)):
            maxima = signals[index]["maxima"]
            for block in range(BLOCKS - 1):
                maxima[block] = maxima[block + 1]
        key["blocks"] -= 1
        key["alerts_allowed"] *= 1 - 1 / BLOCKS
        key["alerts_given"] *= 1 - 1 / BLOCKS
    for index in range(len(signals)):
        signal = signals[index]
        signal["maxima"][int(key["blocks"])] = signal["maximum"]
        signal["maximum"] = -math.inf
    key["blocks"] += 1
    key["block_events"] = 0
    return True


@inlined
def fit_threshold(key: Record, signal: Record, rate: float, ranked: Floats) -> None:
    """Set the threshold that a share `rate` of events pass, if there are enough maxima to tell.

    It is a quantile of the maxima. Past the largest, the tail is taken to be exponential, with the
    mean excess over their median as its scale. `ranked` is room for one more than `BLOCKS`.
    """
    count = _rank_maxima(key, signal, ranked)
    if count < _FEWEST_MAXIMA:
        return
    half, scale = count // 2, 0.0
    for place in range(half):
        scale += (ranked[place] - ranked[half]) / half
    rank = (count + 1) * -math.expm1(-rate * key["block_length"])
    if rank < 1:
        threshold = ranked[0] - scale * math.log(rank)
    else:
        above = min(int(rank), count - 1)
        step = ranked[above] - ranked[above - 1]
        threshold = ranked[above - 1] + step * min(rank - above, 1.0)
    signal["threshold"] = threshold + _TIE * abs(threshold)
    signal["spread"] = max(threshold - ranked[3 * count // 4], scale / 2)


@inlined
def _rank_maxima(key: Record, signal: Record, ranked: Floats) -> int:
    """Sort the maxima, with that of the unfinished block, from the largest down. Count them."""
    count, blocks = 0, int(key["blocks"])
    for block in range(blocks + 1):
        maximum = signal["maxima"][block] if block < blocks else signal["maximum"]
        if maximum > -math.inf:
            place = count
            while place and ranked[place - 1] < maximum:
                ranked[place] = ranked[place - 1]
                place -= 1
            ranked[place] = maximum
            count += 1
    return count
