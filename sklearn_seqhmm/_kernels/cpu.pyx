"""Detect the instruction sets that the CPU and the operating system support."""

cdef extern from *:
    """
    #if defined(__GNUC__) && defined(__x86_64__)
    #define HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define HAS(feature) 0
    #endif
    #define HAS_AVX2 (HAS("avx2") && HAS("fma"))
    #define HAS_AVX512 (HAS("avx512f") && HAS("avx512dq") && HAS("avx512vl"))
    """
    const bint HAS_AVX2, HAS_AVX512


def detect_supported_levels():
    """Return the CPU levels that this machine supports, in ascending order."""
    levels = ["scalar", "baseline"]
    if HAS_AVX2:
        levels.append("avx2")
        if HAS_AVX512:
            levels.append("avx512")
    return levels
