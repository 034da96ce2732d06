"""How the registry is asked, and what each of its answers leads to."""

import itertools
import json
import socket

import pytest

from tests.events.decoding import causes, decoder_for, feed
from tests.events.registry import Registry, avro_bytes, avro_record
from worker.errors import SetupError
from worker.events.formats.interface import RegistryUnavailable

PAYMENT = avro_record("Payment", amount="double")
STRAY = b"\1" + b"not a record of any schema"


def reader(url, **client):
    return decoder_for(format="avro", registry_url=url, registry=client)


def frame(number):
    return b"\0" + number.to_bytes(4)


@pytest.fixture
def set_clock(monkeypatch):
    return lambda clock: monkeypatch.setattr("worker.events.formats.registry.monotonic", clock)


def test_a_stray_record_is_rejected_by_a_registry_without_guids(registry):
    registry.guids = False
    decoded = feed(reader(registry.url), [STRAY, registry.add_avro(1, PAYMENT)({"amount": 1})])
    assert (causes(decoded), len(decoded.events)) == ([(0, "unknown_schema")], 1)


def test_a_wrong_url_rejects_no_record_with_a_guid(registry):
    with pytest.raises(SetupError, match="registry_url"):
        feed(reader(f"{registry.url}/wrong"), [STRAY])


def test_a_schema_and_its_references_are_found_in_the_topics_own_context(registry):
    money = avro_record("Money", value="double")
    registry.add_avro(1, avro_record("Money", value="float"), subject="money")
    registry.add_avro(2, avro_record("Other", note="string"))
    registry.add_avro(1, money, subject=":.eu:money")
    references = [{"name": "Money", "subject": "money", "version": 1}]
    schema = json.dumps(avro_record("P", paid="Money"))
    registry.add(2, schema, subject=":.eu:payments-value", references=references)
    value = frame(2) + avro_bytes(avro_record("P", paid=money), {"paid": {"value": 4}})
    decoder = decoder_for(format="avro", registry_url=registry.url, amount="paid.value")
    assert feed(decoder, [value]).events.amount.tolist() == [4]


def test_a_schema_under_another_subject_is_found(registry):
    registry.checks_subject = True
    value = registry.add_avro(1, PAYMENT, subject="com.example.Payment")({"amount": 1})
    assert len(feed(reader(registry.url), [value]).events) == 1


def test_a_reference_that_is_gone_rejects_the_record(registry):
    references = [{"name": "Money", "subject": "money", "version": 1}]
    value = registry.add(1, json.dumps(avro_record("P", paid="Money")), references=references)
    assert causes(feed(reader(registry.url), [value + b"\0"])) == [(0, "unknown_schema")]


def test_an_unknown_id_is_asked_for_again_only_after_a_while(registry, set_clock):
    decoder, value = reader(registry.url), frame(9) + avro_bytes(PAYMENT, {"amount": 1})
    requests = []
    for now in (100, 101, 109):
        set_clock(lambda now=now: now)
        assert causes(feed(decoder, [value])) == [(0, "unknown_schema")]
        requests.append(registry.requests)
    assert len(set(requests)) == 1
    registry.add_avro(9, PAYMENT)
    set_clock(lambda: 111)
    assert len(feed(decoder, [value]).events) == 1


def test_only_so_many_unknown_ids_are_remembered(registry, set_clock):
    set_clock(lambda: 0)
    decoder = reader(registry.url)
    feed(decoder, [frame(9), *(frame(2**31 + number) for number in range(2000))])
    asked = registry.requests
    feed(decoder, [frame(9)])
    assert registry.requests > asked


def test_a_batch_of_many_slow_schemas_is_fetched_over_several_short_calls(registry, set_clock):
    set_clock(lambda: 2.0 * registry.requests)
    values = [frame(number) for number in range(2, 22)]
    values.append(registry.add_avro(1, PAYMENT)({"amount": 1}))
    decoder, requests = reader(registry.url), [0]
    for _ in values:
        try:
            decoded = feed(decoder, values)
            break
        except RegistryUnavailable:
            requests.append(registry.requests)
    assert (len(decoded.events), len(decoded.rejected)) == (1, 20)
    assert {after - before for before, after in itertools.pairwise(requests)} == {4}


@pytest.mark.parametrize("page", [b"<html>Sign in</html>", {"status": "ok"}, [1]])
def test_a_server_that_is_no_registry_is_no_outage(registry, page):
    registry.pages["/schemas/ids/1"] = page
    with pytest.raises(SetupError, match="registry_url"):
        feed(reader(registry.url), [frame(1)])


def test_a_url_that_cannot_work_is_no_outage_and_shows_no_password(registry):
    with pytest.raises(SetupError, match="registry_url") as raised:
        feed(reader(registry.url.replace("http://", "httpss://me:hush@")), [frame(1)])
    assert "hush" not in str(raised.value)


def test_an_outage_names_its_cause():
    with Registry() as stopped:
        pass
    with pytest.raises(RegistryUnavailable, match="Connection refused"):
        feed(reader(stopped.url), [frame(1)])


def test_a_registry_that_never_answers_is_an_outage():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        decoder = reader(f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(RegistryUnavailable, match="Timeout"):
            feed(decoder, [frame(1)])


def test_a_token_endpoint_that_is_down_is_an_outage_and_one_that_refuses_is_not(registry):
    def login(endpoint):
        values = {"credentials.source": "OAUTHBEARER", "issuer.endpoint.url": endpoint}
        values |= dict.fromkeys(("client.id", "client.secret", "scope", "logical.cluster"), "x")
        return reader(registry.url, **{f"bearer.auth.{key}": it for key, it in values.items()})

    with Registry() as stopped:
        pass
    with pytest.raises(RegistryUnavailable, match="token endpoint"):
        feed(login(stopped.url), [frame(1)])
    with pytest.raises(SetupError, match="token endpoint"):
        feed(login(registry.url), [frame(1)])
