import pytest

from tests.stream.traffic import trained_model
from worker.errors import SetupError
from worker.store.models import Models


@pytest.fixture
def models(redis, settings):
    return Models(redis, settings)


def test_of_two_refits_of_one_model_only_the_first_is_published(models):
    seen = models.publish(trained_model(0))
    assert models.publish(trained_model(1), after=seen)
    assert models.publish(trained_model(2), after=seen) is None
    assert models.load_serving(models.catalog()).name == trained_model(1).name


def test_a_pinned_model_serves_and_outlives_the_retention(models):
    models.publish(trained_model(0))
    pinned = models.pin(trained_model(0).name[:6])
    for seed in (1, 2):
        models.publish(trained_model(seed))
    assert models.load_serving(models.catalog()).name == pinned
    assert models.unpin()
    assert models.catalog().serving == trained_model(2).name
    assert list(models.publish(trained_model(1)).entries) == [trained_model(n).name for n in (1, 2)]


def test_when_a_models_data_is_evicted_the_previous_one_serves(models, redis, settings):
    models.publish(trained_model(0))
    catalog = models.publish(trained_model(1))
    assert redis.delete(f"{settings.name}:{{models}}:{catalog.manifest.entries[0].id}:0")
    assert models.load_serving(catalog).name == trained_model(0).name
    with pytest.raises(SetupError, match="damaged"):
        models.pin(trained_model(1).name)
