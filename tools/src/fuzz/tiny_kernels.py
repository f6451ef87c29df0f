"""Builds generated kernels with TinyCC, which is a hundred times quicker at it than GCC.

So a long run of graphs is bound by planning. It then tests everything down to the kernels' source,
but not what an optimizing compiler makes of that source.
"""

import ctypes
import ctypes.util
import functools
import itertools
import subprocess
import types
from pathlib import Path

from minigluon.compiler.backend.cpu import compiler

_ONE_ARGUMENT = """
    fabs sqrt floor ceil trunc rint exp expm1 log log1p log2 log10 cbrt erf erfc tgamma lgamma
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
"""
_TWO_ARGUMENTS = "copysign fmod hypot pow"
_GLOBAL_NAMES = ["LANES", "arguments", "shared", "task", "finish", "step"]
_GLOBAL_NAMES += ["finish_block", "finish_stored_rows"]
_MACROS = ["PRODUCT", "COLUMNS"]


@functools.cache
def _builtins():
    """Return C that gives TinyCC the builtins of GCC, as calls of libm."""
    lines = [
        "#define _Pragma(text)",
        "#define __AVX512F__ 1",  # Only the number of lanes follows from it.
        "#define __builtin_inff() mg_float_from(0x7F800000)",
        "#define __builtin_nanf(text) mg_float_from(0x7FC00000)",
    ]
    for names, count in ((_ONE_ARGUMENT, 1), (_TWO_ARGUMENTS, 2)):
        for name, (suffix, real) in itertools.product(
            names.split(), [("f", "float"), ("", "double")]
        ):
            lines.append(f"{real} {name}{suffix}({', '.join([real] * count)});")
            lines.append(f"#define __builtin_{name}{suffix} {name}{suffix}")
    return "\n".join(lines) + "\n"


def _one_file(sources):
    """Join kernels, since a run of the compiler costs more than a kernel does."""
    lines = [_builtins()]
    for number, source in enumerate(sources):
        lines += [f"#define {name} {name}_{number}" for name in _GLOBAL_NAMES]
        lines += [source, *(f"#undef {name}" for name in _GLOBAL_NAMES + _MACROS)]
    return "\n".join(lines)


def loader(folder):
    """Return a stand-in for `compiler.load_libraries`, which builds in `folder`."""
    usual, loaded = compiler.load_libraries, {}
    ctypes.CDLL(ctypes.util.find_library("m"), ctypes.RTLD_GLOBAL)

    def build(kernels):
        built = Path(folder, f"kernels-{len(loaded)}.so")
        command = ["tcc", "-shared", "-nostdlib", f"-I{Path(compiler.__file__).parent}"]
        subprocess.run(
            [*command, "-o", built, "-"], input=_one_file(kernels), text=True, check=True
        )
        library = ctypes.CDLL(str(built))
        built.unlink()
        for number, source in enumerate(kernels):
            loaded[source] = types.SimpleNamespace(step=getattr(library, f"step_{number}"))

    def load_libraries(sources):
        missing = [source for source in dict.fromkeys(sources) if source not in loaded]
        # The runtime and the products need vector types and atomics, which TinyCC lacks.
        routines = [source for source in missing if source.endswith('.c"\n')]
        loaded.update(zip(routines, usual(routines)))
        if kernels := [source for source in missing if source not in loaded]:
            build(kernels)
        return [loaded[source] for source in sources]

    return load_libraries
