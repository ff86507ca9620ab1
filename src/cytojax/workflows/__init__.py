"""The assays from files to files. Each function is what the command of the same name runs."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
