"""Real recordings in, from an index or the catalogue, and scenes out to SigMF or Hugging Face."""

from typing import TYPE_CHECKING

from emma.lazy import exports

if TYPE_CHECKING:
    from emma.recordings.catalog.getting import get_catalog, list_catalog
    from emma.recordings.export import export_sigmf
    from emma.recordings.huggingface import export_huggingface
    from emma.recordings.importer import import_captures

__getattr__, __all__ = exports(__name__)
