"""An evaluation opens its data once, and generates nothing."""

from unittest.mock import patch

import pytest

from emma.errors import UsageError
from emma.harness import evaluate
from emma.schemas import DataReleaseManifest
from support import TINY, small_recipe


def test_the_manifest_is_read_once(chain):
    with patch.object(DataReleaseManifest, "load", wraps=DataReleaseManifest.load) as load:
        evaluate(TINY, "data", extra_seeds=[1], jobs=1)
    assert load.call_count == 1


def test_a_recipe_is_refused_with_the_way_out():
    with pytest.raises(UsageError, match="`generate`"):
        evaluate(TINY, small_recipe())
