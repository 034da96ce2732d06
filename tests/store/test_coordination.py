import pytest

from tests.stream.traffic import trained_model
from worker.errors import SetupError
from worker.store.coordination import forget, ranker_lease, require_same_secret
from worker.store.models import Models


def test_one_worker_at_a_time_holds_the_rankers_lease(redis, settings):
    with ranker_lease(redis, settings) as first:
        for _ in range(2):  # A refused worker must not release it either.
            with ranker_lease(redis, settings) as second:
                assert (first, second) == (True, False)
    with ranker_lease(redis, settings) as later:
        assert later


def test_a_secret_may_be_added_but_changed_only_after_a_reset_which_keeps_models(redis, settings):
    require_same_secret(redis, settings, "")
    require_same_secret(redis, settings, "only checked", remember=False)
    require_same_secret(redis, settings, "first")
    for other in ("second", ""):
        with pytest.raises(SetupError, match="secret differs"):
            require_same_secret(redis, settings, other)
    models = Models(redis, settings)
    models.publish(trained_model())
    forget(redis, settings, everything=False)
    require_same_secret(redis, settings, "second")
    assert models.catalog().serving == trained_model().name
