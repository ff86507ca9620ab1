"""What the assays share: the `Assay` protocol, the study design, sinks and simulation primitives."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
