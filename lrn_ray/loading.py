"""Loading a model quickly, in a process that is ours and that keeps the model to its end."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def long_lived() -> Iterator[None]:
    """Hides all that exists after the block from Python's cycle collector.

    torch and transformers make so many objects that scanning them, on import and at exit, is a third of a short job.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.collect()  # transformers leaves a checkpoint's tensors in cycles
        gc.freeze()
        gc.enable()
