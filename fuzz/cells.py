"""Cells by every route. An input's first byte picks the route, and the rest is a CSV or Parquet file."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from emma.cells.values import parse_dicts
from emma.harness.outside import cell_reader, read_predictions
from emma.recordings.index import carrier_of, read_index, respell_index
from emma.recordings.rows import read_row_values, respell_arrays
from emma.schemas.release import TaskPlan
from emma.targets import TARGETS
from emma.tasks.registry import build_task

_CLASSES = {
    "E-LOC-AOA": [],
    "E-LOC-LOS": ["false", "true"],
    "E-ID-FP": ["1", "1000", "aB3x", "qpsk"],
    "E-CH-BEAM": [str(beam) for beam in range(8)],
    "E-S2T-QA": ["2", "yes"],
}
_TASKS = [
    build_task(name).bound_to(TaskPlan(dataset_id="x", classes=classes, folds={}, floor=0, ceiling=1))
    for name, classes in _CLASSES.items()
]


def seeds(folder: Path) -> list[bytes]:
    """An index, labels beside an array, and predictions as CSV and as uncompressed Parquet."""
    found = [
        b'\0Trial\npath,group,x,carrier_hz,list\na,Roof,"1,145",2.4e9,"[\'a\' 2]"\nb,roof,"2,024.5",,x\n',
        b"\0\xef\xbb\xbf;path;group;x\r\n0;a;1,0;1.145\r\n1;b;2;2.024.000\r\n",
        b"\1idx\tx\n0\t1 145\n1\t2.5\n2\tnp.int64(3)\n",
        b"\2scene_id,fold,prediction\na,b,TRUE\na,b,-1.5e3\na,b,\"array([1, 2])\"\na,b,[np.str_('yes') 2]\n",
        b"\0path,group,list\na,b,\"array([{'low': np.float32(0.5)} {'family': np.str_('a')}])\"\n",
    ]
    for cells in ([1.5, None], ["qpsk", "1.000"], [[1, 2], []], [["yes"], None], [True, False]):
        table = pa.table({"scene_id": ["a", "b"], "fold": [1, 1], "prediction": cells})
        for version in ("1.0", "2.0"):
            path = folder / "seed.parquet"
            pq.write_table(table, path, compression="none", data_page_version=version, store_schema=False)
            found.append(b"\3" + path.read_bytes())
    return found


def parse(data: bytes, folder: Path) -> None:
    """Read `data` as `emma import` or `emma write` would."""
    route = data[0] % 4 if data else 0
    path = folder / ("cells.parquet" if route == 3 else "cells.csv")
    path.write_bytes(data[1:])
    if route == 0:
        rows = read_index(path)[1]
        respell_index(rows, ["group", "list"], ["x", "carrier_hz"])
        for row in rows:
            row.number("x")
            carrier_of(row.cells.get("carrier_hz", "1e9"), row.where)
            parse_dicts(row.cells.get("list", ""))
            TARGETS["list"].typed(row.cells.get("list", ""), "list", row.where)
    elif route == 1:
        values = read_row_values(folder / "x.npy", "cells.csv:x", 3, folder, False)
        respell_arrays([{"name": values, "number": values}], ["name"], ["number"])
    else:
        file = read_predictions(path, 1000)
        for task in _TASKS:
            read = cell_reader(task, file.predictions)
            for text in {row.prediction for row in file.rows}:
                with suppress(ValueError):  # `write` reports it with the row's other faults.
                    read(text)
