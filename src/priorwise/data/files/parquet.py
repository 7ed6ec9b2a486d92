"""Parquet files, folders of them, and Arrow tables."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from priorwise.data.columns import respelled, with_long_integers
from priorwise.data.files.cells import Notation
from priorwise.data.source import Source, reading
from priorwise.errors import PriorwiseError, require
from priorwise.numerics.threads import cores

PARQUET = (".parquet", ".pq", ".parq")
STREAM_CELLS = 10_000_000  # more cells than this are streamed
PART_CELLS = 2_000_000
# Tables that keep overwritten rows in their folders: what marks one, and a package that reads it.
_VERSIONED = {
    "_delta_log": ("a Delta", "deltalake.DeltaTable(path).to_pandas()"),
    "metadata/*.metadata.json": ("an Iceberg", "pyiceberg"),
    ".hoodie": ("a Hudi", "the hudi package"),
}


class ParquetSource(Source):
    """A file, or every Parquet file under a folder, in the order of their names."""

    def __init__(self, path: Path, words: Collection[str]) -> None:
        parquet = require("pyarrow.parquet", "parquet", "Reading Parquet")
        import pyarrow

        with reading(path, "Parquet"):
            self.path, self.files = path, _files(path) if path.is_dir() else [path]
            footers = [parquet.read_metadata(file) for file in self.files]
            self.heights = [footer.num_rows for footer in footers]
            schemas = [footer.schema.to_arrow_schema() for footer in footers]
            stored = pyarrow.unify_schemas(schemas, promote_options="permissive")
            keys = _keys([file.relative_to(path).parts[:-1] for file in self.files], stored)
            self.keys = pyarrow.Table.from_pandas(keys, preserve_index=False)
            self.schema = pyarrow.unify_schemas([stored, self.keys.schema])
        names = [name for name in self.schema.names if not name.startswith("__index_level_")]
        spellings = respelled(names, words)
        self.stored = {spellings.get(name, name): name for name in names}
        self.columns = list(self.stored)

    def parts(self, names: Sequence[str], whole: bool = False) -> Iterator[pd.DataFrame]:
        import pyarrow

        names = names or self.columns[:1]
        fields = [self.schema.field(self.stored[name]) for name in names]
        schema = pyarrow.schema(fields, self.schema.metadata)
        with reading(self.path, "Parquet"):
            tables = self._tables(schema, whole)
            if whole:  # there may be no batch
                tables = [pyarrow.concat_tables([schema.empty_table(), *tables])]
            for table in tables:
                frame = from_arrow(table)
                frame.columns = names
                yield frame

    def _tables(self, schema: Any, whole: bool) -> Iterable[Any]:
        """Page by page: a dataset's own scanner would hold whole row groups, and read ahead."""
        import pyarrow.parquet

        rows = 1 << 24 if whole else _part_height(schema.names)
        threads = whole and cores() > 1
        for at, path in enumerate(self.files):
            with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 18, pre_buffer=False) as file:
                stored = sorted({*schema.names} & {*file.schema_arrow.names})
                for batch in file.iter_batches(rows, columns=stored, use_threads=threads):
                    keys = self.keys.take(np.full(len(batch) * bool(self.keys.columns), at))
                    found = dict.fromkeys(schema.names, pyarrow.nulls(len(batch)))
                    for table in (keys, batch):
                        found.update(zip(table.schema.names, table.columns, strict=True))
                    yield pyarrow.table([found[name] for name in schema.names], schema=schema)

    def is_large(self, names: Sequence[str]) -> bool:
        return sum(self.heights) * len(names) > STREAM_CELLS

    def part_count(self, names: Sequence[str]) -> int:
        return sum(-(-rows // _part_height(names)) for rows in self.heights)


def _part_height(names: Sequence[str]) -> int:
    return max(PART_CELLS // len(names), 1)


def _files(folder: Path) -> list[Path]:
    for mark, (kind, reader) in _VERSIONED.items():
        above = (place.glob(mark) for place in folder.resolve().parents)
        if any(chain(*above, folder.rglob(mark))):
            raise PriorwiseError(
                f"{folder} belongs to {kind} table, whose files also hold overwritten rows. Read "
                f"it with {reader}, and give the frame as the data."
            )
    files = [
        file
        for file in sorted(folder.rglob("*"))
        if file.is_file()
        and not any(part[0] in "._" and "=" not in part for part in file.relative_to(folder).parts)
        and (file.suffix.lower() in PARQUET or np.fromfile(file, "S4", 1).tolist() == [b"PAR1"])
    ]
    if not files:
        raise PriorwiseError(f"The folder {folder} holds no Parquet files. Give a file's path.")
    return files


def _keys(folders: list[tuple[str, ...]], stored: Any) -> pd.DataFrame:
    """Each file's `key=value` folders, typed as pandas recorded or else as a text file's cells."""
    splits = ((part.partition("=") for part in parts) for parts in folders)
    pairs = [{unquote(k): unquote(v) for k, equals, v in split if equals} for split in splits]
    keys = pd.DataFrame(pairs, dtype=object).drop(columns=stored.names, errors="ignore")
    keys, kinds = keys.mask(keys == "__HIVE_DEFAULT_PARTITION__"), _pandas_types(stored)
    for name in keys:
        if kinds.get(name) not in ("unicode", "object"):
            values = Notation({"."}, False).read(name, pd.Categorical(keys[name]))
            keys[name] = pd.Categorical(values) if kinds.get(name) == "categorical" else values
    return keys


def _pandas_types(schema: Any) -> dict[str, str]:
    return {c["name"]: c["pandas_type"] for c in (schema.pandas_metadata or {}).get("columns", ())}


def from_arrow(table: Any) -> pd.DataFrame:
    """A dictionary is in order of first appearance, unless it is ordered or was a factor."""
    frame = table.to_pandas(ignore_metadata=True, use_threads=cores() > 1)
    kinds = _pandas_types(table.schema)
    for at, field in enumerate(table.schema):
        factor = kinds.get(field.name) == "categorical" or b"r" in (table.schema.metadata or ())
        if str(field.type).endswith("int64") and table[at].null_count:
            frame.isetitem(at, with_long_integers(frame.iloc[:, at], table[at].to_pylist))
        elif getattr(field.type, "ordered", None) is False and not factor:
            cells = frame.iloc[:, at].cat
            frame.isetitem(at, cells.reorder_categories(cells.categories.sort_values()))
    return frame
