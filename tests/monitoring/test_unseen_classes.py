"""A class counts as known to a head of novelty only if that head saw it."""

import pytest

from emma.errors import FoldError
from emma.harness import evaluate, task_folds
from support import TINY, emma, noise, write


def test_a_fold_is_refused_if_a_known_class_has_no_recording_to_fit_on():
    for number in range(4):
        (0.1 * noise(1024, seed=number)).astype("<c8").tofile(f"{number}.cf32")
    write("index.csv", "path,group,device\n" + "".join(f"{n}.cf32,lab,d{n}\n" for n in range(4)))
    emma("import index.csv --novelty device --window 256 -o real")
    for route in (lambda: evaluate(TINY, "real"), lambda: task_folds("real", "new_device")):
        with pytest.raises(FoldError, match="scored but missing from its training side"):
            route()
