cdef extern from *:
    const double MIN_OCCUPANCY "1e-100"  # frames; smaller sums may consist of flushed terms
