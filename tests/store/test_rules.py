import time

import numpy as np
import pytest

from worker.detection.state.markers import Markers
from worker.errors import SetupError
from worker.events.field_keys import field_keys
from worker.events.lists.keys import KeyList
from worker.settings import Settings
from worker.settings.rules import Rule
from worker.store.rule_erasure import FORGOTTEN
from worker.store.rules import RULES, RuleStore, in_force
from worker.stream.sync.rules import SharedRules

BLOCK = Rule(name="blocked", when={"card": {"in_list": "cards"}})


def large(amount):
    return Rule(name=f"over {amount}", when={"amount": {"above": amount}})


def listed(*texts, field="card"):
    return KeyList({field: np.sort(field_keys(field, texts, Settings().input))}, len(texts))


def serving(store):
    return {name: it.version.number for name, it in in_force(store.stored()).items()}


def numbers(served):
    return {version.name: version.number for version in served.versions}


@pytest.fixture
def store(redis, settings):
    return RuleStore(redis, settings)


def test_each_rollback_goes_one_version_further_back(store):
    for amount in (1, 2, 3):
        store.apply([large(amount)])
    assert [store.roll_back(RULES).number for _ in range(2)] == [2, 1]
    with pytest.raises(SetupError, match=r"no earlier version of the rules\. Kept: 1, 2, 3"):
        store.roll_back(RULES)
    assert store.roll_back(RULES, 3).number == serving(store)[RULES] == 3
    assert store.apply([])[0].number == 4


def test_a_rollback_skips_a_version_that_was_rolled_back(store):
    for amount in (1, 2, 3):
        store.apply([large(amount)])
        if amount > 1:
            assert store.roll_back(RULES).number == 1


def test_five_versions_of_a_list_are_kept_and_the_same_entries_make_none(store, redis, settings):
    changed = [store.load_list("cards", listed(text))[1] for text in "abcdefgg"]
    assert changed == [True] * 7 + [False]
    assert [it.version.number for it in store.stored()] == [7, 6, 5, 4, 3]
    assert len(redis.keys(f"{settings.name}:*")) == 1 + 5
    store.delete_list("cards")
    assert len(redis.keys(f"{settings.name}:*")) == 1


def test_no_change_leaves_a_rule_without_its_list(store):
    with pytest.raises(SetupError, match="lists load cards FILE --field card"):
        store.apply([BLOCK])
    store.load_list("cards", listed("a", field="merchant"))
    store.load_list("cards", listed("a"))
    store.apply([BLOCK])
    for change in (store.delete_list, store.roll_back):
        with pytest.raises(SetupError, match="would be left without it"):
            change("cards")
    store.apply([])
    store.delete_list("cards")
    with pytest.raises(SetupError, match="not loaded"):
        store.roll_back(RULES)
    assert serving(store) == {RULES: 2}


def test_a_worker_puts_back_what_redis_loses_but_not_over_a_later_change(store, redis, settings):
    store.load_list("cards", listed("a"))
    store.apply([large(1)])
    backup = {key: redis.get(key) for key in redis.keys(f"{settings.name}:*")}
    store.apply([BLOCK])
    shared = SharedRules(redis, settings)
    assert numbers(shared.sync()) == {RULES: 2, "cards": 1}
    for lose in (lambda: redis.mset(backup), lambda: redis.delete(*backup)):
        lose()
        assert shared.sync() is None
        assert numbers(SharedRules(redis, settings).sync()) == {RULES: 2, "cards": 1}
    redis.delete(*redis.keys(f"{settings.name}:*"))
    store.apply([large(5)])
    assert shared.sync().rules.names == ["over 5"]


def test_a_damaged_version_is_reported_and_the_one_before_serves(store, redis, settings):
    store.apply([large(1)])
    running = SharedRules(redis, settings)
    running.sync()
    store.apply([large(2)])
    redis.delete(*redis.keys(f"*{store.find(RULES).entry.id}*"))
    for shared in (running, SharedRules(redis, settings)):
        served = shared.sync()
        assert (served.rules.names, served.unreadable) == (["over 1"], 1)
    assert store.apply([large(2)])[1]
    served = running.sync()
    assert (served.rules.names, served.unreadable) == (["over 2"], 0)


def test_a_rule_that_this_worker_cannot_apply_leaves_the_others_in_force(redis, settings):
    def with_input(**given):
        return Settings(name=settings.name, input=given)

    store = RuleStore(
        redis, with_input(codes={"cvv": "cvv"}, card_secret="one secret, long enough")
    )
    store.load_list("cards", listed("a"))
    store.apply([Rule(name="new field", when={"cvv": "N"}), BLOCK, large(1)])
    rules = SharedRules(redis, with_input(card_secret="another secret, as long")).sync().rules
    assert [it[:2] for it in rules.problems()] == [(it, "inactive") for it in rules.names[:2]]


def test_a_worker_erases_a_forgotten_card_from_every_version_before_it(store, redis, settings):
    def stored():
        return b"".join(redis.mget(redis.keys(f"{settings.name}:*")))

    card = listed("tok_gone").keys["card"]
    for texts in (["tok_gone"], ["tok_gone", "a"]):
        store.load_list("cards", listed(*texts))
    store.apply([BLOCK, Rule(name="one", when={"card": {"not": ["tok_gone", "a"]}})])
    shared, markers = SharedRules(redis, settings), Markers({int(card[0]): time.time()})
    served = [shared.sync_or_erase(markers) for _ in range(3)][-1]
    assert [(it.number, it.count) for it in served.versions] == [(1, 2), (2, 1)]
    assert served.rules.written[1].when["card"].negated == [FORGOTTEN, "a"]
    assert listed("a").keys["card"].tobytes() in stored()
    assert card.tobytes() not in stored()
    assert b"tok_gone" not in stored()
    store.load_list("cards", listed("tok_gone"))
    assert [shared.sync_or_erase(markers) for _ in range(3)][1:] == [None, None]
    assert card.tobytes() in stored()


def test_rules_that_are_called_after_forgotten_cards_lose_those_names(store, redis, settings):
    cards = {"block-1": "1", "block-3f-7c": "3f-7c", "stolen": "1", "over 1000": "kept"}
    store.apply([Rule(name=name, when={"card": card}) for name, card in cards.items()])
    markers = Markers(dict.fromkeys(listed("1", "3f-7c").keys["card"].tolist(), time.time()))
    shared = SharedRules(redis, settings)
    served = [shared.sync_or_erase(markers) for _ in range(6)]
    struck = ["block-[forgotten] 1", "block-[forgotten] 2"]
    assert list(served[2].rules.names) == [*struck, "stolen", "over 1000"]
    assert served[3:] == [None] * 3


def test_a_merchant_with_a_forgotten_cards_name_stays_listed(store, redis, settings):
    store.load_list("shops", shops := listed("596", field="merchant"))
    markers = Markers({int(shops.keys["merchant"][0]): time.time()})
    shared = SharedRules(redis, settings)
    for _ in range(3):
        shared.sync_or_erase(markers)
    assert store.find("shops").version.count == 1
