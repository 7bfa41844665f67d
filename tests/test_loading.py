import gc
import weakref

import pytest

from lrn_ray.loading import long_lived


class Cycle:
    def __init__(self):
        self.itself = self


def test_loading_keeps_no_garbage_and_leaves_the_collector_on_even_if_it_fails():
    with pytest.raises(MemoryError), long_lived():
        kept, dropped = Cycle(), weakref.ref(Cycle())
        raise MemoryError
    assert dropped() is None and gc.isenabled()
    assert not any(tracked is kept for tracked in gc.get_objects())
    gc.unfreeze()
