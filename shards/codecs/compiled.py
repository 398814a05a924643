"""Loading the optional C. Where it is missing, slower code gives the same bits."""

import importlib
import os
from types import ModuleType

SWITCH = "SHARDFEED_NO_C"

missing: dict[str, str] = {}  # for each extension that was asked for and is not in use, the reason


def extension(name: str) -> ModuleType | None:
    if os.environ.get(SWITCH, "0") not in ("", "0"):
        missing[name] = f"{SWITCH} is set"
        return None
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        missing[name] = (
            "it was not built. Install shardfeed's wheel, or install it again with a C compiler and "
            "libjpeg-turbo's headers present (apt install gcc libjpeg-dev)"
        )
    except ImportError as error:
        missing[name] = str(error)
    return None
