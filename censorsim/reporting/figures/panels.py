"""Selection, ordering and pagination of a figure's panels.

A panel is identified by a scenario index. `candidates` holds the factor values of every possible
panel, and `levels` holds the levels of the factors that distinguish the panels.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from censorsim.config.figure_schema import is_numeric
from censorsim.reporting.figures import style

FactorLevels = Mapping[str, Sequence[Any]]
PanelFactors = Mapping[int, Mapping[str, Any]]
MAX_PAGES = 12


def collect_categorical_levels(
    candidates: PanelFactors, levels: FactorLevels, panels: Sequence[int]
) -> set[tuple[str, Any]]:
    """Return the (factor, level) pairs of the non-numeric factors that occur in `panels`."""
    categorical = [name for name, values in levels.items() if not is_numeric(values)]
    return {(name, candidates[panel][name]) for panel in panels for name in categorical}


def select_panels(candidates: PanelFactors, levels: FactorLevels, max_panels: int) -> list[int]:
    """Select up to `max_panels` panels, by dropping levels of the numeric factors.

    Every categorical level is included, even if that takes up to `MAX_PAGES` times as many panels.
    """
    all_panels = list(candidates)
    if len(all_panels) <= max_panels:
        return all_panels
    collect_levels = partial(collect_categorical_levels, candidates, levels)
    required = collect_levels(all_panels)
    numeric = {name: values for name, values in levels.items() if is_numeric(values)}
    ends = {name: (values[0], values[-1]) for name, values in numeric.items() if len(levels) > 1}
    selected = [i for i in all_panels if all(candidates[i][name] in ends[name] for name in ends)]
    if not selected or collect_levels(selected) != required:  # Possible with chosen scenarios.
        selected = all_panels
    if not required:
        return [selected[i] for i in style.select_spaced_indices(len(selected), max_panels)]
    for name, values in numeric.items():
        subset = [panel for panel in selected if candidates[panel][name] == values[-1]]
        if len(selected) > max_panels and collect_levels(subset) == required:
            selected = subset
    if len(selected) <= max_panels:
        return selected
    # Greedy set cover of the categorical levels.
    levels_by_panel = {panel: collect_levels([panel]) for panel in selected}
    cover: list[int] = []
    while required and len(cover) < max_panels * MAX_PAGES:
        best = max(selected, key=lambda panel: len(levels_by_panel[panel] & required))
        cover.append(best)
        required -= levels_by_panel[best]
    return sorted(cover)


def sort_panels(candidates: PanelFactors, levels: FactorLevels, panels: Sequence[int]) -> list[int]:
    """Sort `panels` by their levels, with the last factor varying fastest."""
    indices = {
        name: {level: i for i, level in enumerate(values)} for name, values in levels.items()
    }
    return sorted(panels, key=lambda i: [indices[name][candidates[i][name]] for name in levels])


def get_row_length(candidates: PanelFactors, levels: FactorLevels, panels: Sequence[int]) -> int:
    """Return the last factor's level count if its levels cycle through `panels`, or else 0."""
    last_levels = [candidates[panel][name] for name in list(levels)[-1:] for panel in panels] or [
        None
    ]
    length = len(set(last_levels))
    return length if last_levels == last_levels[:length] * (len(last_levels) // length) else 0


def split_panels_into_pages(
    candidates: PanelFactors, levels: FactorLevels, panels: Sequence[int], max_panels: int
) -> list[list[int]]:
    """Split `panels` into pages of similar size, between cycles of the last factor if possible."""
    row_length = get_row_length(candidates, levels, panels)
    row_length = row_length if 0 < row_length <= max_panels else 1
    row_count = len(panels) // row_length
    page_count = -(-row_count // (max_panels // row_length))
    page_size = row_length * -(-row_count // page_count)
    return [list(panels[start : start + page_size]) for start in range(0, len(panels), page_size)]
