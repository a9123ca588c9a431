"""A dataset's file is found under the names that its copies have."""

from pathlib import Path

import pytest

from emma.errors import CaptureError
from emma.recordings.catalog import datasets
from emma.recordings.catalog.getting import locate
from support import write

COPIES = {
    "radioml-2016": "in/RML2016.10a_dict_optimized.pkl",
    "radioml-2018": "in/2018.01/gold_xyz_osc.0001_1024.h5",
    "wisig": "in/ManySig (1).pkl",
}


def test_copies_are_told_apart_in_a_folder_and_by_themselves():
    entries, files = [datasets()[name] for name in COPIES], [write(path, "") for path in COPIES.values()]
    write("in/RML2016.10b.dat", "")
    expected = {name: [Path(path)] for name, path in COPIES.items()}
    assert locate(entries, [Path("in")]) == locate(entries, files) == expected


def test_the_makers_own_name_goes_before_a_copy():
    write(COPIES["radioml-2016"], "")
    own = write("in/RML2016.10a_dict.pkl", "")
    assert locate([datasets()["radioml-2016"]], [Path("in")]) == {"radioml-2016": [own]}


def test_a_folder_without_the_file_names_the_way_out():
    write("in/renamed.pkl", "")
    with pytest.raises(CaptureError, match="give a file of another name by itself"):
        locate([datasets()["radioml-2016"]], [Path("in")])
