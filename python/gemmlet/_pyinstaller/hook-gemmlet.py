"""What PyInstaller cannot see: the drop-in, which ctypes loads, and the modules that C imports."""

from pathlib import Path

from PyInstaller.utils.hooks import collect_submodules

from gemmlet._accelerate import LIBRARY

_UNUSED = ("gemmlet.__main__", "gemmlet._bench", "gemmlet._pyinstaller")

binaries = [(path, "gemmlet/lib") for path in (LIBRARY, Path(LIBRARY).with_name("libgemmlet.so.1"))]
# The drop-in loads these by their paths.
datas = [(Path(LIBRARY).parents[1] / "_torch_switch/*.py", "gemmlet/_torch_switch")]
hiddenimports = collect_submodules("gemmlet", lambda name: not name.startswith(_UNUSED))
excludedimports = [
    "cupy",
    "dask",
    "jax",
    "scipy",
    "torch",
]  # unless the program imports them itself
