import numpy as np
import polars as pl
import pytest

from tests.detection.traffic import DAY, HOUR, START, Played, mixed, ordinary, planted, play
from worker.detection.partition import PartitionState

DEVICE = {"input": {"entities": {"device": "device"}}}
MIDNIGHT = START + 6 * DAY


def on_partitions(frame, count):
    return frame.with_columns(partition=pl.col("card").hash(1) % count)


def with_own_devices(frame):
    return frame.with_columns(
        (pl.col("card") + pl.col("id").str.contains("[1-3]$").cast(str)).alias("entities.device")
    )


def known_cards(name, count, start, span_s, **columns):
    times = start + np.linspace(0, span_s, count)
    return planted(name, times, card=[f"c{number}" for number in range(count)], **columns)


def assert_one_case(scores, least_share):
    flagged = scores.filter("flagged")
    assert len(flagged) >= least_share * len(scores)
    assert flagged["case"].n_unique() == flagged["opens_case"].sum() == 1


@pytest.mark.parametrize("partitions", [1, 48])
def test_an_attack_on_a_merchant_across_midnight_is_one_case_on_any_partitions(partitions):
    attack = known_cards("a", 36, MIDNIGHT - 900, 1800, merchant="m7", category="k7", bin="999001")
    frame = on_partitions(mixed(ordinary(days=7), attack), partitions)
    assert_one_case(play(frame, partitions=partitions).of("a"), 0.5)


def test_shared_features_do_not_depend_on_partitions_or_batches():
    frame = with_own_devices(ordinary(days=2))
    shared = ["amount_vs_all", "merchant_volume", "merchant_burst", "bin_cards", "device_burst"]
    alone = play(frame, **DEVICE).scores[shared]
    assert alone["merchant_burst"].max() > 1
    spread = play(on_partitions(frame, 24), partitions=24, size=700, **DEVICE)
    assert spread.scores[shared].equals(alone)


def test_a_ring_on_one_device_is_one_case_and_an_office_is_no_attack():
    usual = with_own_devices(ordinary(days=12))
    hour, weekday = pl.col("time") % DAY / HOUR, (pl.col("time") - START) // DAY % 7 < 5
    at_work = pl.col("card").str.ends_with("7") & hour.is_between(9, 17) & weekday
    device = pl.when(at_work).then(pl.lit("office")).otherwise("entities.device")
    usual = usual.with_columns(device.alias("entities.device"))
    shops = [f"m{number * 7 + 1}" for number in range(30)]
    ring = known_cards(
        "r", 30, START + 10.5 * DAY, HOUR, merchant=shops, **{"entities.device": "x"}
    )
    played = play(on_partitions(mixed(usual, ring), 4), partitions=4, **DEVICE)
    assert_one_case(played.of("r"), 0.75)
    assert played.of("r")["device_all_cards"].to_list() == list(range(1, 31))
    assert played.alerts["r29"].reasons[0].text.endswith("have just been used with this device")
    assert not any(name.startswith("tag") for name in played.alerts["r29"].features)
    office = usual.filter(at_work, pl.col("time") > START + 2 * DAY).join(played.scores, "id")
    assert office["device_all_cards"].max() > 140
    assert office["device_burst"].max() < 1.5
    assert office["flagged"].mean() < 0.005


def test_a_device_is_new_to_a_card_once_and_ages_for_all():
    times, devices = START + 1 + DAY * np.arange(4), ["phone", "laptop", "laptop", "laptop"]
    frame = planted("e", times, card=["a", "a", "a", "b"], **{"entities.device": devices})
    scores = play(frame, **DEVICE).scores.fill_nan(None)
    assert scores["device_is_new"].to_list() == [None, 1, 0, None]
    assert scores["device_all_cards"].to_list() == [1, 1, 1, 2]
    assert scores["device_age_days"][3] > scores["device_age_days"][1] == 0


def test_a_users_feature_that_is_named_like_an_entitys_is_kept_apart():
    columns = {"card": "a", "entities.device": "phone", "device_all_cards": 7.0}
    scores = play(planted("e", [START + 1], **columns), **DEVICE).scores
    assert scores["device_all_cards", "features.device_all_cards"].row(0) == (1, 7)


def test_busy_addresses_are_no_attack_when_a_running_deployment_first_declares_them():
    usual = ordinary(days=8)
    before = Played().play(usual.filter(pl.col("time") < START + 5.5 * DAY))
    played = Played(**DEVICE)
    state = PartitionState.from_arrays(before.detector.snapshot(0), played.settings, 1)
    played.detector.adopt(0, state)
    played.detector.use(before.detector.model)
    later = usual.filter(pl.col("time") >= START + 5.5 * DAY)
    played.play(later.with_columns(pl.col("card").str.tail(1).alias("entities.device")))
    assert played.scores["device_all_cards"].max() > 140
    assert played.scores["flagged"].mean() < 0.01
