"""The columns of a table as systems export it, with errors that name the column and the row."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sb3_fa.errors import check_names, require_extra

_FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "t": 1.0, "f": 0.0, "y": 1.0, "n": 0.0}
_LIKE_A_NUMBER = r"\W{0,3}\d[\d\W]*(?:[eE]\W?\d+)?"
_MISSING = "nan", "null", "n/a", "#n/a", "<na>", "\\n"
_BY_PANDAS = (
    "Read it with pandas, giving the `sep`, `decimal`, `encoding` or `skiprows` that it needs, and pass the frame."
)


class Table:
    """Rows count from 0, after the header."""

    def __init__(self, source: Any) -> None:
        self._is_text = isinstance(source, str | os.PathLike) and not os.fspath(source).lower().endswith(
            (".parquet", ".pq")
        )
        frame = _read_csv(source) if self._is_text else source
        if isinstance(frame, str | os.PathLike):
            require_extra("parquet", "pyarrow")
            frame = pd.read_parquet(frame)
        if not isinstance(frame, pd.DataFrame):
            raise ValueError(f"A log is a CSV or Parquet path, or a data frame, not {type(source).__name__}.")
        if any(name is not None and name not in frame for name in frame.index.names):
            frame = frame.reset_index()
        self._frame, self._numbers = frame, np.arange(len(frame))
        if self._is_text:
            is_filled = (frame != "").any(axis=1).to_numpy()
            self._frame, self._numbers = frame[is_filled], self._numbers[is_filled]
        if not len(self._frame):
            raise ValueError("The log has no rows.")

    def __len__(self) -> int:
        return len(self._frame)

    def refuse(self, column: str, wrong: np.ndarray, problem: str, rows: np.ndarray | None = None) -> None:
        """Raise for the first of the `rows`, by default of all, that is `wrong`."""
        for row in (np.flatnonzero(wrong) if rows is None else rows[wrong])[:1]:
            number, cell = self._numbers[row], self._frame[column].iloc[row]
            where = f"row {number}" + f" (line {number + 2})" * self._is_text
            cell = cell.item() if isinstance(cell, np.generic) else cell
            raise ValueError(f"Column `{column}`, {where}: {cell!r} {problem}.")

    def cells(self, column: str) -> pd.Series:
        names = list(self._frame.columns)
        if column not in names and self._is_text and (len(names) == 1 or "" in names[1:]):
            raise ValueError(
                f"The log has no column `{column}`. Its first line is not a comma-separated header. {_BY_PANDAS}"
            )
        if column not in names:
            check_names("column", [column], list(map(str, names)))
        if names.count(column) > 1:
            raise ValueError(f"The log has {names.count(column)} columns named `{column}`.")
        cells = self._frame[column]
        self.refuse(column, cells.isna().to_numpy(), "is an empty cell")
        return cells

    def labels(self, column: str) -> tuple[np.ndarray, pd.Index]:
        """Each cell's place among the distinct ones, and those as text."""
        codes, distinct = pd.factorize(self.cells(column))
        places, labels = pd.factorize(_tidied(distinct))
        self.refuse(column, np.asarray(labels == "")[codes := places[codes]], "is an empty cell")
        return codes, labels

    def numbers(self, column: str) -> np.ndarray:
        """True and false, in any spelling, are 1 and 0."""
        cells = self.cells(column)
        if pd.api.types.is_numeric_dtype(cells):
            values = cells.to_numpy(np.float64)
        else:
            codes, labels = self.labels(column)
            values = _parsed(labels)[codes]
        self.refuse(column, ~np.isfinite(values), "is not a finite number")
        return values

    def whole_numbers(self, column: str) -> np.ndarray:
        values = self.numbers(column)
        self.refuse(column, (values % 1 != 0) | (np.abs(values) > 2**53), "is not a whole number")
        return values.astype(np.int64)

    def flags(self, column: str) -> np.ndarray:
        values = self.numbers(column)
        self.refuse(column, (values != 0) & (values != 1), "is neither true nor false")
        return values == 1

    def categories(self, column: str) -> list[str] | None:
        """Its values in order, unless it holds numbers. A few words among numbers are faults, and no categories."""
        cells = self.cells(column)
        if pd.api.types.is_numeric_dtype(cells):
            return None
        codes, labels = self.labels(column)
        is_number = np.isfinite(_parsed(labels)) & np.asarray(labels.str.len() > 1) | labels.str.fullmatch(
            _LIKE_A_NUMBER
        )
        if is_number.all() or (is_number & ~labels.str.lower().isin(_FLAGS))[codes].mean() >= 0.5:
            return None
        self.refuse(column, labels.str.lower().isin(_MISSING)[codes], "stands for an empty cell")
        is_repeat = labels.str.lower().str.removesuffix(".").duplicated()
        self.refuse(column, is_repeat[codes], "differs from another value only in its case, or by a full stop")
        is_ordered = isinstance(cells.dtype, pd.CategoricalDtype)
        return list(_tidied(cells.cat.categories)) if is_ordered else sorted(labels)

    def places(self, column: str, names: Sequence[object], what: str) -> np.ndarray:
        """Each cell's place among these names, of which numbers match by value."""
        (codes, labels), wanted = self.labels(column), _tidied([str(name) for name in names])
        if wanted.has_duplicates:
            raise ValueError(f"`{what}` has a name twice: {list(names)}.")
        by_value = {value: place for place, value in enumerate(_parsed(wanted).tolist())}
        places = wanted.get_indexer(labels)
        places = np.where(places < 0, [by_value.get(value, -1) for value in _parsed(labels).tolist()], places)[codes]
        self.refuse(column, places < 0, f"is not one of the `{what}`, {list(names)}")
        return places


def _read_csv(path: str | os.PathLike) -> pd.DataFrame:
    """All as text. Pandas would take the id 007 for 7, and the action None for an empty cell."""
    try:
        cells = pd.read_csv(
            path, header=None, dtype=str, na_filter=False, skip_blank_lines=False, skipinitialspace=True
        )
    except (UnicodeError, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise ValueError(
            f"{path} is not comma-separated UTF-8 under one header ({str(error).strip()}). {_BY_PANDAS}"
        ) from error
    return cells[1:].set_axis(cells.iloc[0].str.strip(), axis=1).reset_index(drop=True)


def _tidied(values: Any) -> pd.Index:
    """As text, in which what looks the same is the same: accents, wide letters, and every kind of space."""
    labels = pd.Index(values).astype(str)
    if labels.str.fullmatch("[!-~]*").all():
        return labels
    return labels.str.normalize("NFKC").str.replace(r"[\x00-\x20]+", " ", regex=True).str.strip()


def _parsed(labels: pd.Index) -> np.ndarray:
    """NaN for what is no number."""
    try:
        return labels.to_numpy(object).astype(np.float64)
    except ValueError:
        values = labels.str.lower().map(_FLAGS).to_numpy(np.float64, copy=True)
        is_number = pd.to_numeric(labels, errors="coerce").notna()
        values[is_number] = labels[is_number].to_numpy(object).astype(np.float64)
        return values
