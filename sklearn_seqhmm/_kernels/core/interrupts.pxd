# Long loops run without the GIL, so they poll periodically for KeyboardInterrupt.

from cpython.ref cimport PyObject


cdef struct InterruptCheck:
    PyObject* poll  # borrowed reference to a callable that raises on cancellation, or None
    double work  # operations since the last poll


cdef inline int count_work(InterruptCheck* check, double n_operations) except -1 nogil:
    """Add `n_operations`, and poll every 2**26 of them: a few dozen times per second."""
    check.work += n_operations
    if check.work > 2**26 and check.poll != <PyObject*>None:
        check.work = 0
        with gil:
            (<object>check.poll)()
    return 0
