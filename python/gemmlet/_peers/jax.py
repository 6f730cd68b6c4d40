"""JAX's arrays. The extension imports this once it has been given one."""

from typing import Any

import jax


def check_holds(dtype: str) -> None:
    if dtype in ("float64", "complex128", "int64") and not jax.config.jax_enable_x64:
        raise TypeError(
            f"the result is {dtype}, which JAX holds only with jax_enable_x64; "
            "enable that, or use 32-bit floats for the inputs and the result"
        )


def index_dtype() -> str:
    return "int64" if jax.config.jax_enable_x64 else "int32"


def empty_like(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """A GPU result is written into memory of XLA's own.

    Before 0.11.1, XLA lets go of imported memory as soon as its readers are queued, on streams that
    we cannot wait for.
    """
    try:
        with jax.default_device(like.device), jax.ensure_compile_time_eval():
            return jax.numpy.empty(shape, dtype)
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise MemoryError(str(error)) from error
        raise


def from_tensor(tensor: Any) -> Any:
    return jax.numpy.from_dlpack(tensor)
