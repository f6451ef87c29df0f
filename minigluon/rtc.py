"""Your own CUDA kernels on NDArrays, compiled at run time. docs/gpu.md has an example."""

from __future__ import annotations

import numbers
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon import base
from minigluon.base import DType, MXNetError, MXNetValueError, Shape
from minigluon.compiler.backend.cuda import compiler, driver
from minigluon.compiler.backend.cuda.executable import wait_for
from minigluon.compiler.ir.numerics import convert
from minigluon.context import Context
from minigluon.core.internals import buffer_of, type_of
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.tape import prepare_write
from minigluon.support.config import settings

__all__ = ["CudaKernel", "CudaModule"]

_TYPES = {
    "float": base.float32,
    "double": base.float64,
    "__half": base.float16,
    "__nv_bfloat16": base.bfloat16,
    "bool": base.boolean,
    "char": base.int8,
    "int8_t": base.int8,
    "uint8_t": base.uint8,
    "int": base.int32,
    "int32_t": base.int32,
    "int64_t": base.int64,
}
_INTEGER_TYPES = {
    "int8_t": "signed char",
    "uint8_t": "unsigned char",
    "int32_t": "int",
    "int64_t": "long long",
}
_DECLARATION = re.compile(r"\s*(const\s+)?(\w+)\b\s*(\*)?\s*(\w+)?\s*")
_GRID_LIMITS, _BLOCK_LIMITS, _MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024
_MOST_SHARED_BYTES = 48 << 10


class _Parameter(NamedTuple):
    text: str
    dtype: DType
    is_pointer: bool
    is_const: bool

    @property
    def width(self) -> int:
        return 8 if self.is_pointer else self.dtype.itemsize


class CudaModule:
    """CUDA source, compiled by NVRTC with `options`.

    A kernel is declared `extern "C"`, or else named in `exports`, like "scale<float>". The source
    may include CUDA's own headers, such as <cuda_fp16.h>.
    """

    def __init__(
        self, source: str, options: str | Sequence[str] = (), exports: str | Sequence[str] = ()
    ) -> None:
        if not isinstance(source, str):
            raise MXNetError(f"CudaModule: source must be a string, got {type(source).__name__}")
        self._source = source
        self._options, self._exports = _strings("options", options), _strings("exports", exports)
        self._binaries: dict[str, compiler.Binary] = {}
        self._functions: dict[int, dict[str, compiler.Function]] = {}
        binary = self._built_for(0)  # A GPU loads it only when a kernel is launched there.
        self._widths = _by_name(binary.widths, binary.symbols)

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaModule, (self._source, self._options, self._exports)

    def _built_for(self, device: int) -> compiler.Binary:
        architecture = driver.architecture(device)
        if architecture not in self._binaries:
            folders = driver.header_folders() if "include" in self._source else []
            options = (*self._options, *(f"-I{folder}" for folder in folders))
            source = _with_integer_types(self._source)
            try:
                binary = compiler.build(source, architecture, options, self._exports)
            except driver.CompileError as error:
                raise MXNetError(f"CudaModule: the source does not compile: {error}") from None
            self._binaries[architecture] = binary
        return self._binaries[architecture]

    def _on(self, device: int) -> dict[str, compiler.Function]:
        if device not in self._functions:
            binary = self._built_for(device)
            self._functions[device] = _by_name(compiler.load_binary(binary, device), binary.symbols)
        return self._functions[device]

    def get_kernel(self, name: str, signature: str) -> CudaKernel:
        """Return a kernel. `signature` lists its parameters, like "const float *x, int n".

        Their number and sizes are checked against the compiled kernel.
        """
        if not isinstance(name, str) or name not in self._widths:
            raise MXNetError(
                f"get_kernel: there is no kernel {name!r}, only {sorted(self._widths)}. Declare it "
                'extern "C" __global__, or name it in exports.'
            )
        parameters, widths = _parse(signature), self._widths[name]
        if [parameter.width for parameter in parameters] != widths:
            raise MXNetValueError(
                f"get_kernel: {name} takes parameters of {widths} bytes, but those of "
                f"{signature!r} have {[p.width for p in parameters]}. Copy them from the source."
            )
        return CudaKernel(self, name, parameters)


class CudaKernel:
    """A kernel, from `CudaModule.get_kernel`."""

    def __init__(self, module: CudaModule, name: str, parameters: list[_Parameter]) -> None:
        self._module, self._name, self._parameters = module, name, parameters

    def launch(
        self,
        args: Sequence[Any],
        ctx: Context,
        grid_dims: Sequence[int],
        block_dims: Sequence[int],
        shared_mem: int = 0,
    ) -> None:
        """Start the kernel, in order with all other work on `ctx`. Autograd does not record it.

        A pointer takes a contiguous NDArray of its type on `ctx`, which counts as written unless
        the pointer is `const`. Any other parameter takes a number that its type can hold.
        """
        who = f"{self._name}.launch"
        if modes.trace is not None:
            raise MXNetError(f"{who}: a hybridized block cannot launch kernels. Use a Block.")
        if not isinstance(ctx, Context) or ctx.device.is_host:
            raise MXNetError(f"{who}: ctx must be a GPU such as mx.gpu(0), got {ctx!r}")
        if not isinstance(args, list | tuple) or len(args) != len(self._parameters):
            signature = ", ".join(parameter.text for parameter in self._parameters)
            raise MXNetError(f"{who}: args must be a list for ({signature}), got {args!r:.100}")
        grid = _dimensions(f"{who}: grid_dims", grid_dims, _GRID_LIMITS)
        block = _dimensions(f"{who}: block_dims", block_dims, _BLOCK_LIMITS)
        if np.prod(block) > _MOST_THREADS:
            raise MXNetError(f"{who}: a block has at most {_MOST_THREADS} threads, got {block}")
        if not _is_within(shared_mem, 0, _MOST_SHARED_BYTES):
            raise MXNetError(
                f"{who}: shared_mem must be 0 to {_MOST_SHARED_BYTES} bytes, got {shared_mem!r}"
            )
        arguments = tuple(
            _argument(f"{who}: args[{position}] ({parameter.text})", parameter, given, ctx)
            for position, (parameter, given) in enumerate(zip(self._parameters, args))
        )
        function = self._module._on(ctx.device_id)[self._name]
        with driver.using(ctx.device_id):
            driver.launch(function.handle, grid, block, arguments, int(shared_mem))
        if settings.naive:
            wait_for([ctx.device_id])


def _with_integer_types(source: str) -> str:
    """Declare those of a signature's types that the source does not. NVRTC has no <stdint.h>."""
    declarations = [
        f"typedef {meaning} {name};"
        for name, meaning in _INTEGER_TYPES.items()
        if not re.search(rf"\b(typedef [\w ]*{name}\s*;|using {name}\b)", source)
    ]
    return f"{' '.join(declarations)}\n#line 1\n{source}"


def _by_name(kernels: dict[str, Any], symbols: dict[str, str]) -> dict[str, Any]:
    """Return `kernels`, each under its symbol and under the C++ name by which it was exported."""
    return kernels | {name: kernels[x] for name, x in symbols.items() if x in kernels}


def _strings(name: str, given: Any) -> tuple[str, ...]:
    listed = (given,) if isinstance(given, str) else given
    if not isinstance(listed, list | tuple) or not all(isinstance(x, str) for x in listed):
        raise MXNetError(f"CudaModule: {name} must be strings, got {given!r:.100}")
    return tuple(listed)


def _parse(signature: Any) -> list[_Parameter]:
    if not isinstance(signature, str):
        raise MXNetError(f"get_kernel: signature must be a string, got {signature!r:.100}")
    parameters = []
    for text in signature.split(",") if signature.strip() else ():
        match = _DECLARATION.fullmatch(text)
        if match is None or match[2] not in _TYPES:
            raise MXNetValueError(
                f'get_kernel: cannot read {text.strip()!r}. A parameter is "[const] TYPE [*] '
                f'[NAME]", and TYPE is one of {", ".join(_TYPES)}.'
            )
        parameters.append(
            _Parameter(text.strip(), _TYPES[match[2]], bool(match[3]), bool(match[1]))
        )
    return parameters


def _is_within(number: Any, low: int, high: int) -> bool:
    return isinstance(number, numbers.Integral | np.bool_) and low <= int(number) <= high


def _dimensions(what: str, given: Any, limits: Shape) -> Shape:
    is_triple = isinstance(given, list | tuple) and len(given) == 3
    if not is_triple or not all(_is_within(n, 1, limit) for n, limit in zip(given, limits)):
        raise MXNetError(f"{what} must be three integers from 1 to {limits}, got {given!r:.100}")
    return tuple(map(int, given))


def _argument(what: str, parameter: _Parameter, given: Any, ctx: Context) -> Any:
    dtype = parameter.dtype
    if not parameter.is_pointer:
        if dtype in base.FLOATS:
            fits = isinstance(given, numbers.Real)
        else:
            limits = (0, 1) if dtype == base.boolean else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            fits = _is_within(given, *limits)
        if not fits:
            raise MXNetError(f"{what} must be a number that {dtype} can hold, got {given!r:.100}")
        return convert(given, dtype)[()]
    if not isinstance(given, NDArray):
        raise MXNetError(f"{what} must be an NDArray, got {type(given).__name__}")
    if given.ctx is not ctx:
        raise MXNetError(f"{what} is on {given.ctx}, not {ctx}. Move it with .as_in_context().")
    data: Any = buffer_of(given)
    if data.dtype != dtype:
        raise MXNetError(f"{what} must be {dtype}, got {type_of(given)}. Use .astype('{dtype}').")
    if not data.flags.c_contiguous:
        raise MXNetError(f"{what} must be contiguous. Use .copy().")
    if not parameter.is_const:
        prepare_write(given, what)
    return data.memory
