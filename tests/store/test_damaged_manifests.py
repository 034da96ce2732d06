import pytest
from structlog.testing import capture_logs

from tests.store.test_blobs import LARGE, replace
from tests.stream.traffic import trained_model
from worker.settings import Settings
from worker.store.blobs import BlobStore
from worker.store.codec import Incompatible, seal
from worker.store.models import Models
from worker.store.redis import connect
from worker.stream.sync.model_sync import SharedModel

FIRST_RELEASES_ACL = (
    "+ping +select +get +set +del +unlink +exists +ttl +expire +persist +hset +hgetall +watch "
    "+unwatch +multi +exec +discard +scan +info +cluster|slots +command +asking"
)


def as_user(server, commands):
    server.execute_command("ACL", "SETUSER", "fraud", "on", ">pw", "~name:*", *commands.split())
    place = server.connection_pool.connection_kwargs
    return connect(Settings(redis={"url": f"redis://fraud:pw@{place['host']}:{place['port']}/0"}))


def lasting(redis):
    return {key.decode() for key in redis.scan_iter() if redis.ttl(key) == -1}


@pytest.mark.parametrize("spoil", [lambda it: it[:-1], lambda it: b"", lambda it: it[::-1]])
def test_it_is_reported_once_and_only_its_own_chunks_expire(own_redis, spoil):
    redis = as_user(own_redis, FIRST_RELEASES_ACL)
    BlobStore(redis, "name:{a}:state:more").add({}, {}, replace)
    others = lasting(own_redis)
    BlobStore(redis, "name:{a}:state").add(LARGE, {}, replace)
    redis.set("name:{a}:state", spoil(redis.get("name:{a}:state")))
    blobs = BlobStore(redis, "name:{a}:state")
    with capture_logs() as logs:
        assert not blobs.manifest().entries
        (entry,) = blobs.add({}, {}, replace).entries
    assert [(it["event"], it["key"]) for it in logs] == [("manifest_damaged", "name:{a}:state")]
    assert lasting(own_redis) == others | {"name:{a}:state", f"name:{{a}}:state:{entry.id}:0"}


def test_a_user_who_may_not_scan_still_replaces_it(own_redis):
    redis = as_user(own_redis, FIRST_RELEASES_ACL + " -scan")
    redis.set("name:a", b"damaged")
    with capture_logs() as logs:
        assert BlobStore(redis, "name:a").add({}, {}, replace).entries
    assert [it["event"] for it in logs] == ["manifest_damaged", "chunks_left_behind"]


@pytest.mark.parametrize(
    "lose", [lambda it, key: it.set(key, b"?"), lambda it, key: it.delete(key)]
)
def test_a_running_worker_puts_back_the_pin(own_redis, lose):
    redis, settings = as_user(own_redis, FIRST_RELEASES_ACL), Settings(name="name")
    models, shared = Models(redis, settings), SharedModel(redis, settings)
    models.publish(trained_model(0))
    pinned = models.pin()
    models.publish(trained_model(1))
    shared.sync()
    lose(redis, "name:{models}")
    assert shared.sync().pinned
    assert models.catalog().pinned == models.named().name == pinned
    (entry,) = models.catalog().entries.values()
    assert lasting(own_redis) == {"name:{models}", f"name:{{models}}:{entry.id}:0"}


def test_a_whole_manifest_of_an_unknown_shape_is_refused_and_kept(redis, settings):
    redis.set(settings.name, unknown := b"".join(seal(b'{"entries": 7}')))
    with pytest.raises(Incompatible, match="stored manifest"):
        BlobStore(redis, settings.name).add({}, {}, replace)
    assert redis.get(settings.name) == unknown
