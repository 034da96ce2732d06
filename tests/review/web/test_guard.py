import pytest

from tests.review.office import alert, digest, event
from worker.errors import SetupError
from worker.review.web.guard import require_login_off_loopback
from worker.settings import load_settings

PROXIED = {"trusted_proxies": ["10.0.4.0/24"], "allowed_hosts": ["review.example.com"]}
TAKE = {"do": "take", "version": 0, "seen": 1}


@pytest.mark.parametrize(
    ("review", "complaint"),
    [
        ({"host": "0.0.0.0"}, "needs a login"),
        ({"host": "::"}, "needs a login"),
        ({"host": "review.example.com"}, "needs a login"),
        ({"allowed_hosts": ["review.example.com"]}, "needs a login"),
        ({"host": "0.0.0.0", "trusted_proxies": ["10.0.4.1"]}, "allowed_hosts"),
        ({"trusted_proxies": ["0.0.0.0/0"]}, "anyone claim any name"),
        ({"trusted_proxies": ["proxy"]}, "an address or a network"),
        ({"allowed_hosts": ["https://review.example.com"]}, "without a scheme"),
    ],
)
def test_settings_that_would_open_the_page_to_anyone_are_refused(review, complaint):
    with pytest.raises(SetupError, match=complaint):
        require_login_off_loopback(load_settings(None, {"review": review}).review)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "same-origin"}, 303),
        ({"Origin": "http://localhost"}, 303),
        ({"Sec-Fetch-Site": "cross-site", "Origin": "http://localhost"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({}, 403),
        ({"Host": "other.example", "Sec-Fetch-Site": "same-origin"}, 400),
        ({"Host": "127.0.0.1.other.example", "Sec-Fetch-Site": "same-origin"}, 400),
        ({"Host": "[::1]:8464", "Origin": "http://[::1]:8464"}, 303),
    ],
)
def test_only_the_pages_own_requests_change_anything(make_office, headers, status):
    office = make_office()
    office.raise_alerts(alert("c", event("a")))
    answer = office.app.test_client().post(f"/cases/{digest('c')}", data=TAKE, headers=headers)
    assert (answer.status_code, office.case("c").version) == (status, status == 303)


def test_another_site_may_link_to_a_page_but_not_load_it(make_office):
    client = make_office().client()
    answers = {
        kind: client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": kind})
        for kind in ("document", "iframe", "script")
    }
    assert [it.status_code for it in answers.values()] == [200, 403, 403]
    assert "frame-ancestors 'none'" in answers["document"].headers["Content-Security-Policy"]


def test_the_name_comes_from_the_proxy_and_from_nobody_else(make_office):
    office = make_office(review=PROXIED)
    office.raise_alerts(alert("c", event("a")))
    client = office.client("the cookie's name")

    def take(peer, **headers):
        headers |= {"Host": "review.example.com", "Origin": "https://review.example.com"}
        request = {"data": TAKE, "headers": headers, "environ_base": {"REMOTE_ADDR": peer}}
        return client.post(f"/cases/{digest('c')}", **request).status_code

    user = {"X-Forwarded-User": "Zoë".encode().decode("latin-1")}
    assert take("10.0.5.1", **user, **{"X-Forwarded-For": "10.0.4.1"}) == 403
    assert take("127.0.0.1", **user) == 403
    assert take("10.0.4.1") == 401
    assert take("10.0.4.1", **user) == 303
    assert office.case("c").owner == "Zoë"
    assert [client.get(it).status_code for it in ("/healthz", "/cases.csv")] == [200, 403]


def test_without_a_proxy_the_header_names_nobody(make_office):
    page = make_office().client("ana").get("/", headers={"X-Forwarded-User": "mallory"}).text
    assert 'title="ana"' in page
    assert "mallory" not in page
