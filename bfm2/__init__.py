"""B[FM]²: an EEG foundation model trained by optimal-transport flow matching."""

import lazy_loader

__version__ = "0.1.0"

# Names load on first use, so that importing bfm2 waits for neither torch nor MNE.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
