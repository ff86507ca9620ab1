"""Detect fluorescent spots and compare conditions, after Kumarasamy et al., BioData Mining 1:10 (2008)."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
