"""Locating cuBLAS."""


def find() -> tuple[str | None, str]:
    """The path of cuBLASLt, which is the copy already loaded if there is one; or why not."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return load_nvidia_dynamic_lib("cublasLt").abs_path, "its path is unknown"
    except (ImportError, OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0][:160]
        return None, f"{reason}; pip install 'gemmlet[cublas]' provides it"
