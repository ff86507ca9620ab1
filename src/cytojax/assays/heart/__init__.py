"""The chambers of a beating zebrafish heart, after Akerberg et al., Disease Models & Mechanisms (2019)."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
