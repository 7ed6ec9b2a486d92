"""What goes into a saved file, and what is rebuilt from it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from priorwise.data.averages import overall
from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows
from priorwise.data.variables import without_dates
from priorwise.errors import PriorwiseError
from priorwise.inference.approximated import exact_law
from priorwise.present.overview import caveats
from priorwise.present.provenance import provenance
from priorwise.results.averaging import Averaging
from priorwise.results.borrowed import history_worth
from priorwise.results.counts import totals
from priorwise.results.extents import extents
from priorwise.results.forecast import kept_for_forecasts
from priorwise.results.pointwise import in_memory
from priorwise.results.result import Result
from priorwise.storage.archive import NewerFileError, read_archive, write_archive
from priorwise.storage.checks import check_average, check_fit
from priorwise.storage.curves import check_curves, with_curves_kept, with_timeline
from priorwise.storage.options import packed_options
from priorwise.storage.records import Encoder, decode
from priorwise.studies.checks import findings
from priorwise.studies.conflicts import Conflict


def save_fit(
    result: Result, found: Sequence[Conflict], path: str | os.PathLike[str], rows: bool
) -> None:
    """Write a fit, with the answers that could not be worked out again without its rows."""
    result = in_memory(result) if rows else result
    kept = result.model.own_rows if rows else None
    stored = {
        "conflicts": found,
        "checks": findings(result),
        "caveats": caveats(result),
        "extents": extents(result),
        "history": history_worth(result),
        "totals": totals(result),
        "provenance": provenance(result),
        "options": packed_options(result),
        "exact": result.posterior.exact is not None,
        **kept_for_forecasts(result),
    }
    triangle = None if result.model.errors and not rows else result.model.triangle  # of no use then
    plain = {key: v for key, v in result.arguments.items() if isinstance(v, str | int | None)}
    prepared = _bare(result.prepared, kept)
    bare = replace(
        result,
        prepared=replace(prepared, triangle=triangle and prepared.triangle),
        model=replace(result.model, rows=kept and result.model.rows, triangle=triangle),
        posterior=replace(result.posterior, exact=None),
        arguments=plain,
        stored=stored,
    )
    bare = bare if rows else _without_clusters(bare)
    write(with_curves_kept(bare, result), path)


def _without_clusters(result: Result) -> Result:
    """With nothing that is about one cluster."""
    law = result.model.approximation
    if law is None or law.clustering is None:
        return result
    law = replace(law, clustering=replace(law.clustering, influence=None))
    prepared = replace(result.prepared, clusters=None)
    return replace(result, prepared=prepared, model=replace(result.model, approximation=law))


def _bare(prepared: Prepared, rows: Rows | None) -> Prepared:
    """With these rows and their variables, or else with only their averages."""
    averages = tuple(overall(prepared, at) for at in range(1 + len(prepared.design.further)))
    variables = without_dates(prepared.variables) if rows and prepared.variables else None
    return replace(
        prepared, rows=rows, glimpse=None, head=None, variables=variables, averages=averages
    )


def write(record: Result | Averaging, path: str | os.PathLike[str]) -> None:
    """Write a record as it is."""
    encoder = Encoder()
    write_archive(path, encoder(record), encoder.arrays)


def read(path: str | os.PathLike[str]) -> Result | Averaging:
    """The record in a file, or an error that says what is wrong with the file."""
    if not isinstance(path, str | os.PathLike):
        raise PriorwiseError(f"load needs a file's path, not a {type(path).__name__}.")
    name = os.path.expanduser(path)  # noqa: PTH111, as Path's own raises on an unknown user
    if not os.path.isfile(name):  # noqa: PTH113, as Path's own raises on a long name
        raise PriorwiseError(f"There is no file {name[:200]}. Check its name and folder.")
    try:
        return _rebuilt(decode(*read_archive(name)))
    except NewerFileError as error:
        raise PriorwiseError(
            f"{name} comes from a newer priorwise: it has {error}. Upgrade priorwise to load it."
        ) from error
    except (PermissionError, MemoryError) as error:
        reason = getattr(error, "strerror", "there is not enough memory")
        raise PriorwiseError(f"Cannot read {name}: {reason}.") from error
    except Exception as error:  # damage surfaces as almost any exception, from zipfile onwards
        raise PriorwiseError(
            f"{Path(name).name} is damaged, or is not a saved fit ({str(error)[:200]}). Copy it "
            "again from where it came, or fit and save again."
        ) from error


def _rebuilt(record: object) -> Result | Averaging:
    if isinstance(record, Averaging):
        check_average(record)
        return record
    if not isinstance(record, Result):
        raise ValueError("it holds neither a fit nor an average")
    check_fit(record)
    check_curves(record)
    exact = exact_law(record.model) if record.stored["exact"] else None
    return with_timeline(replace(record, posterior=replace(record.posterior, exact=exact)))
