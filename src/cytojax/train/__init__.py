"""Training of ensembles on any devices: the pure step, the loop, and one driver for every shipped kind of network."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
