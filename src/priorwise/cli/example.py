"""`priorwise example`."""

from __future__ import annotations

from priorwise.cli.options import Switch
from priorwise.cli.saved import Output
from priorwise.data.files.atomic import atomic_write
from priorwise.errors import PriorwiseError
from priorwise.examples import EXAMPLES, example_path
from priorwise.present.terminal import wrap


def example(
    name: str | None = None,
    /,
    *,
    output: Output = None,
    force: Switch = False,
) -> None:
    """List the data sets that come with priorwise, or write one out.

    Args:
        name: The data set to print as CSV. Without it, all are listed.
        output: Write it to this file.
        force: Replace that file if it exists.
    """
    if name is None:
        if output is not None:
            raise PriorwiseError(f"Name the example to write: {', '.join(EXAMPLES)}.")
        print(_catalogue())
    elif output is None:
        print(example_path(name).read_text(encoding="utf-8"), end="")
    else:
        content = example_path(name).read_bytes()
        if output.expanduser().exists() and not force:
            raise PriorwiseError(f"{output} exists. Choose another name, or add --force.")
        with atomic_write(output) as scratch:
            scratch.write_bytes(content)


def _catalogue() -> str:
    lines = []
    for name, entry in EXAMPLES.items():
        command = f"priorwise fit example:{name} {entry.command}"
        lines += [name, *wrap(f"{entry.about} Public domain. Source: {entry.source}.", "  ", "  ")]
        lines += ["    " + command.replace(" --prior", " \\\n      --prior", 1), ""]
    lines = [line.replace(" --family", " \\\n      --family") for line in lines]
    return "\n".join(
        [*lines, "The beliefs in these commands are illustrative: no study gave them."]
    )
