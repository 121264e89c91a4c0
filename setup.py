"""Translate each kernel to C once, and compile it for each target CPU level."""

import gc
import os
import subprocess
import sys
import sysconfig
from itertools import count
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = "sklearn_seqhmm._kernels"
KERNELS = Path(*PACKAGE.split("."))
BUILD_DIRECTORY = Path("build/cython")

# Level: (doubles in a vector, compiler flags). cpu.pyx detects the same CPU features.
LEVELS = {
    "scalar": (1, []),
    "baseline": (2, []),
    "avx2": (4, ["-mavx2", "-mfma"]),
    "avx512": (8, ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"]),
}
# Warnings about generated C add a tenth to the build time, and are not actionable.
GNU_FLAGS = ["-O2", "-g0", "-w", "-fno-math-errno", "-ffp-contract=fast"]
VECTOR_FLAGS = [
    "-O3",
    "-fno-tree-slp-vectorize",  # it would re-vectorise the scalar recursions
    # Loops are specialised by inlining a function with constant arguments.
    "-DCYTHON_INLINE=inline __attribute__((always_inline))",
    "--param=max-completely-peeled-insns=2000",  # or GCC does not unroll them all
]
EXTRA_FLAGS = os.environ.get("SEQHMM_CFLAGS", "").split()  # last, to take precedence
REQUESTED_LEVELS = os.environ.get("SEQHMM_BUILD_LEVELS")
IS_NATIVE = REQUESTED_LEVELS == "native"
CPU_COUNT = os.process_cpu_count()
IS_MSVC = sysconfig.get_platform().startswith("win")
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "freethreading_compatible": True,
    "binding": False,  # a third less C, and faster calls
    "embedsignature": True,  # in the form that `inspect` reads, to check the stubs
    "embedsignature.format": "clinic",
}


def detect_native_level():
    """Return the highest level that this CPU can run, as NumPy detects it."""
    simd = numpy.show_config(mode="dicts").get("SIMD Extensions", {})
    features = {*simd.get("baseline", []), *simd.get("found", [])}
    if "X86_V4" in features:
        return "avx512"
    return "avx2" if "X86_V3" in features else "baseline"


def select_levels():
    """Return the levels to build: SEQHMM_BUILD_LEVELS, or all of the target's.

    The variable is a comma-separated list of levels, or "native" for this CPU's.
    """
    if REQUESTED_LEVELS and not IS_NATIVE:
        return REQUESTED_LEVELS.split(",")
    if IS_MSVC:  # it has no vector types
        return ["scalar"]
    # On macOS the target may differ from the host, or be a universal binary.
    target = os.environ.get("ARCHFLAGS") or sysconfig.get_platform()
    if target.endswith("x86_64") and "arm64" not in target:
        return [detect_native_level()] if IS_NATIVE else ["baseline", "avx2", "avx512"]
    return ["baseline"]


def make_extension(name, source, flags, **options):
    """Return the `Extension` that compiles `source` with `flags`."""
    return Extension(
        f"{PACKAGE}.{name}",
        [source.as_posix()],
        include_dirs=[numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=[] if IS_MSVC else GNU_FLAGS + flags + EXTRA_FLAGS,
        **options,
    )


def iter_extensions(source):
    """Yield the extensions of one C file: one per CPU level if it uses SIMD."""
    subpackage = source.parent.relative_to(BUILD_DIRECTORY / KERNELS).parts
    if b"#if LANES" not in source.read_bytes():
        yield make_extension(".".join([*subpackage, source.stem]), source, [])
        return
    for level in select_levels():
        lanes, flags = LEVELS[level]
        wrapper = source.parent / level / source.name
        text = f'#define LANES {lanes}\n#include "../{source.name}"\n'
        if not wrapper.exists():
            wrapper.parent.mkdir(exist_ok=True)
            wrapper.write_text(text)
        KERNELS.joinpath(*subpackage, level).mkdir(exist_ok=True)
        name = ".".join([*subpackage, level, source.stem])
        depends = [source.as_posix()]
        yield make_extension(name, wrapper, VECTOR_FLAGS + flags, depends=depends)


class IncrementalBuild(build_ext):
    """Compile on all cores, print progress, and reuse the last in-place build."""

    def run(self):
        """Build the extensions that are out of date."""
        # An editable install resets the options that are passed to setup().
        self.parallel = self.parallel or CPU_COUNT
        if self.editable_mode or self.inplace:
            self.build_lib = "build/editable"
        self.build_numbers = count(1)
        super().run()

    def build_extensions(self):
        """Build the extensions, with a precompiled header for a native AVX level."""
        avx_extensions = [e for e in self.extensions if ".avx" in e.name]
        if IS_NATIVE and avx_extensions and sys.platform == "linux":
            self.compile_header(avx_extensions)
        super().build_extensions()

    def compile_header(self, extensions):
        """Parse the headers once: they take half the time of a small module."""
        header = Path("build/native.h")
        header.write_text("#include <Python.h>\n#include <immintrin.h>\n")
        command = [*self.compiler.compiler_so, *extensions[0].extra_compile_args]
        command += [f"-I{directory}" for directory in self.include_dirs]
        subprocess.run([*command, "-c", header, "-o", f"{header}.gch"], check=True)
        for extension in extensions:
            extension.extra_compile_args += ["-include", str(header)]

    def build_extension(self, extension):
        """Build one extension, and print its name if it was out of date."""
        output = Path(self.get_ext_fullpath(extension.name))
        previous_mtime = output.stat().st_mtime_ns if output.exists() else None
        super().build_extension(extension)
        progress = f"{next(self.build_numbers)}/{len(self.extensions)}"
        if output.stat().st_mtime_ns != previous_mtime:
            name = extension.name.removeprefix(f"{PACKAGE}.")
            print(f"[{progress}] Compiled {name}\n", end="", flush=True)


if __name__ == "__main__":
    gc.disable()  # garbage collection takes a third of Cython's time
    translated = cythonize(
        f"{KERNELS.as_posix()}/**/*.pyx",
        build_dir=BUILD_DIRECTORY.as_posix(),
        compiler_directives=DIRECTIVES,
        nthreads=0 if IS_MSVC else CPU_COUNT,
        quiet=True,
    )
    sources = [Path(module.sources[0]) for module in translated]
    # Compile the largest files first, to balance the load across cores.
    sources.sort(key=lambda source: -source.stat().st_size)
    setup(
        ext_modules=[build for source in sources for build in iter_extensions(source)],
        cmdclass={"build_ext": IncrementalBuild},
    )
