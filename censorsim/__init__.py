"""Simulation studies of regression with a censored response."""

import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

if sys.platform == "win32":  # Checked first: other modules use POSIX signals when imported.
    is_command = sys.argv[0].removesuffix(".exe").endswith(("censorsim", "-m"))
    raise (SystemExit if is_command else ImportError)(
        "censorsim does not run on native Windows. Install and run it in WSL, the Windows "
        "Subsystem for Linux, which `wsl --install` sets up."
    )

from censorsim.api import fit, load, run, solve
from censorsim.errors import CensorsimError, InputError
from censorsim.version import VERSION

__version__ = VERSION
# CensoredRegressor is left out, so that `import *` does not need scikit-learn.
__all__ = ["CensorsimError", "InputError", "fit", "load", "run", "solve"]

if TYPE_CHECKING:
    from censorsim.sklearn import CensoredRegressor as CensoredRegressor
else:

    def __getattr__(name: str) -> type:
        """scikit-learn is optional and slow to import, so it is loaded on first use."""
        if name != "CensoredRegressor":
            raise AttributeError(f"module 'censorsim' has no attribute '{name}'")
        if not find_spec("sklearn"):
            raise ImportError("CensoredRegressor needs scikit-learn: pip install scikit-learn")
        from censorsim.sklearn import CensoredRegressor

        return CensoredRegressor
