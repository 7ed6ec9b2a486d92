"""A second process, which makes machine code of shared routines while this one lowers their caller.

It runs this file and imports only Numba. Nothing waits for it: whatever it has not finished when a
kernel needs it is made here, by the same function. So it may fail, or never start.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numba
from llvmlite import binding
from numba.core.registry import cpu_target

Code = tuple[bytes, bytes]  # a module's optimised bitcode, and its machine code

_postponed: list[Callable[[], None]] = []  # Numba's lock guards this, and the next
_assistants: list[_Assistant] = []  # one for each kernel that is being compiled


class _Assistant(ExitStack):
    folder: Path | None = None

    def ask(self, bitcode: bytes) -> None:
        with suppress(OSError):
            self.folder = self.folder or self._start()
            path = self.folder / _name(bitcode)
            path.write_bytes(bitcode)
            os.write(self.requests, f"{path.name}\n".encode())

    def answer(self, bitcode: bytes) -> Code:
        path = self.folder and self.folder / f"{_name(bitcode)}.done"
        return pickle.loads(path.read_bytes()) if path and path.exists() else _compile(bitcode)

    def _start(self) -> Path:
        """Both ends of the pipe stay open here, so that writing to it cannot fail."""
        folder = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        reading, self.requests = os.pipe()
        self.callback(os.close, reading)
        self.callback(os.close, self.requests)
        command, silent = [sys.executable, "-P", __file__, folder], subprocess.DEVNULL
        process = subprocess.Popen(command, stdin=reading, stdout=silent, stderr=silent)
        self.callback(self.enter_context(process).kill)
        return Path(folder)


@contextmanager
def assisted() -> Iterator[None]:
    """Around the compilation of a kernel. The process starts if it is needed, and ends with it."""
    with _Assistant() as assistant:
        _assistants.append(assistant)
        assistant.callback(_assistants.pop)
        yield


def request(bitcode: bytes, receive: Callable[[Code], None], cores: int) -> None:
    """Have a module's machine code received, at the latest by `catch_up`."""
    if not _assistants:
        catch_up()
        return receive(_compile(bitcode))
    assistant = _assistants[-1]
    if cores > 1 and Path(sys.executable or "").name.startswith("python"):  # no frozen program
        assistant.ask(bitcode)
    return _postponed.append(lambda: receive(assistant.answer(bitcode)))


def afterwards(action: Callable[[], None]) -> None:
    """Do this once all the code that was requested so far has been received."""
    return _postponed.append(action) if _postponed else action()


def catch_up() -> None:
    """Receive it all. This must precede the loading of any code that may call it."""
    while _postponed:
        _postponed[0]()
        del _postponed[0]  # only now, since Ctrl-C must lose none


def _name(bitcode: bytes) -> str:
    """A process with other settings gives another, so its code is never found."""
    processor = cpu_target.target_context.codegen().magic_tuple()
    settings = numba.__file__, binding.__file__, numba.config.OPT, processor
    return hashlib.sha256(repr(settings).encode() + bitcode).hexdigest()


def _compile(bitcode: bytes) -> Code:
    generator = cpu_target.target_context.codegen()
    library = generator.create_library("shared")
    library._final_module = binding.parse_bitcode(bitcode)
    library._optimize_final_module()
    return library._final_module.as_bitcode(), generator._tm.emit_object(library._final_module)


def _serve(folder: Path) -> None:
    for line in sys.stdin:
        path = folder / line.strip()
        bitcode = path.read_bytes()
        path.write_bytes(pickle.dumps(_compile(bitcode)))
        path.replace(folder / f"{_name(bitcode)}.done")


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
