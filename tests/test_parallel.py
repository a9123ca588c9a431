import subprocess
import sys

LATE_IMPORT = """
from threadpoolctl import threadpool_info, threadpool_limits
from emma.parallel import one_thread
import numpy

with one_thread():
    pass
import scipy.linalg  # Its wheel has a BLAS of its own.

threadpool_limits(2)
with one_thread():
    assert {pool["num_threads"] for pool in threadpool_info()} == {1}
assert {pool["num_threads"] for pool in threadpool_info()} == {2}
"""


def test_a_library_that_is_imported_after_the_first_job_is_held_to_one_thread_too():
    subprocess.run([sys.executable, "-c", LATE_IMPORT], check=True)
