"""Sets of replicate numbers, represented as sorted lists of disjoint ranges."""

from collections.abc import Iterable


def merge_ranges(spans: Iterable[range]) -> list[range]:
    """Return the union of `spans`, with overlapping and adjacent ranges merged."""
    merged: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        if merged and span.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
        else:
            merged.append(span)
    return merged


def intersect_ranges(first: range, second: range) -> range:
    """Return the intersection, which may be empty."""
    return range(max(first.start, second.start), min(first.stop, second.stop))


def find_missing_ranges(requested: range, stored: Iterable[range]) -> list[range]:
    """Return the parts of `requested` that no range in `stored` covers."""
    gaps, start = [], requested.start
    for span in merge_ranges(intersect_ranges(requested, span) for span in stored):
        gaps.append(range(start, span.start))
        start = span.stop
    return merge_ranges([*gaps, range(start, requested.stop)])


def count_replicates(spans: Iterable[range]) -> int:
    """Return the total length of `spans`. An overlap is counted once for each range."""
    return sum(map(len, spans))


def make_replicate_range(count: int) -> range:
    """Return the replicate numbers 1 to `count`."""
    return range(1, count + 1)


def split_range(span: range, max_length: int) -> list[range]:
    """Split `span` into consecutive ranges of `max_length`. The last may be shorter."""
    return [range(start, min(start + max_length, span.stop)) for start in span[::max_length]]
