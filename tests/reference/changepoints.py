"""Adams and MacKay's recursion over every run, and the scores of van den Burg and Williams."""

import csv
import json
from itertools import pairwise

import numpy as np

MARGIN = 5


def run_lengths(values, predictive, hazard):
    """The posterior of lengths 1, 2, … after all `values`. `predictive` takes (run, value)."""
    weights = np.zeros(0)
    for now, value in enumerate(values):
        weights = np.r_[(1 - hazard) * weights, hazard]
        weights *= [predictive(values[first:now], value) for first in range(now + 1)]
        weights /= weights.sum()
    return weights[::-1]


def f1(annotations, found):
    """Places count from 0, which everyone is taken to have marked."""

    def matched(marked):
        unused = {0, *found}
        for place in sorted({0, *marked}):
            near = [(abs(place - x), x) for x in unused if abs(place - x) <= MARGIN]
            unused -= {min(near)[1]} if near else set()
        return len({0, *found}) - len(unused)

    precision = matched(set().union(*annotations)) / len({0, *found})
    recall = np.mean([matched(marked) / len({0, *marked}) for marked in annotations])
    return 2 * precision * recall / (precision + recall)


def cover(annotations, found, length):
    def segments(places):
        return [set(range(*ends)) for ends in pairwise(sorted({0, *places, length}))]

    def covered(marked):
        return max(len(marked & ours) / len(marked | ours) for ours in segments(found))

    totals = [sum(len(one) * covered(one) for one in segments(marks)) for marks in annotations]
    return np.mean(totals) / length


def annotated_series(folder):
    """By name: the values, each annotator's changes, and the published scores."""
    marks = json.loads((folder / "annotations.json").read_text())
    rows = csv.DictReader((folder / "published_scores.csv").read_text().splitlines())
    return {
        (name := row.pop("dataset")): (
            np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1, usecols=1),
            list(marks[name].values()),
            {column: float(score) for column, score in row.items()},
        )
        for row in rows
    }
