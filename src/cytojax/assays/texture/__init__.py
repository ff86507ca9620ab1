"""Speckle texture in OCT volumes, as a sign of cell death and of disease."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
