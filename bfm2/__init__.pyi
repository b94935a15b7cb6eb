from . import study as study
from . import tasks as tasks
from .data.prepare import prepare as prepare
from .data.windows import Windows as Windows

__version__: str
