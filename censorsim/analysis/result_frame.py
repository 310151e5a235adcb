"""The data frame that `censorsim.fit` returns."""

import pandas as pd

from censorsim.analysis.result import FitResult
from censorsim.analysis.tables import build_result_tables


class CoefficientFrame(pd.DataFrame):
    """The coefficients, with the other tables and the notes as attributes."""

    _metadata = [
        "fits",
        "fitted",
        "curves",
        "predictions",
        "proportional_hazards",
        "account",
        "notes",
        "_report_state",
    ]

    @classmethod
    def from_result(cls, result: FitResult) -> "CoefficientFrame":
        """Build the frame and its attributes from `result`."""
        tables = result.build_columns()
        frame = cls(tables.pop("coefficients"))
        frame.curves = frame.predictions = frame.proportional_hazards = None
        for name, columns in tables.items():
            setattr(frame, name, pd.DataFrame(columns))
        frame.account, frame.notes = result.dataset.account, result.cautions
        frame._report_state = pd.DataFrame(frame, copy=True), build_result_tables(result)
        return frame

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self.notes])

    def _repr_html_(self) -> str | None:
        """Render the report's tables for a notebook, unless the frame has been modified."""
        from censorsim.reporting.writers.html import render_template

        original, tables = self._report_state
        if not original.equals(self):
            return super()._repr_html_()
        return render_template(
            "notebook.html", account=self.account, tables=tables, notes=self.notes
        )
