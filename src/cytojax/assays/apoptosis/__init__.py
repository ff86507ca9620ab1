"""Detection of cell deaths in time-lapse movies, after Pulfer et al., eLife (2024)."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
