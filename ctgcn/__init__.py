"""Chest CT classification with graph networks. For research, not diagnosis."""

import lazy_loader

__version__ = "0.4.0"

# __init__.pyi lists the public names. Each loads on first use: reading a scan, or asking for
# --help, should not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
