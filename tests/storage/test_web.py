"""Signatures, redirects, proxies and rate limits of web servers."""

import fsspec
import pytest

import cards
import framestore as fs

SIGNATURE = "name=inline%3B+f*%3DUTF-8%27%27a&sig=%7Ea%2fb%2B"  # Each escape has another spelling.
NOON = "Tue, 05 Mar 2024 12:00:00 GMT"


def assert_reads(far, path):
    assert cards.contents(far) == cards.contents(fs.FrameStore(path))


def test_a_query_goes_with_every_request_as_it_was_spelled(web, tiny):
    options = {"headers": {"Authorization": "Bearer word"}}
    assert_reads(fs.FrameStore(f"{web.url_of(tiny)}/?{SIGNATURE}", storage_options=options), tiny)
    assert {request.path.partition("?")[2] for request in web.seen} == {SIGNATURE}
    assert {request.headers["Authorization"] for request in web.seen} == {"Bearer word"}
    assert options == {"headers": {"Authorization": "Bearer word"}}


@pytest.mark.parametrize(
    ("typed", "sent"),
    [("t=%7e%2A", "t=%7e%2A"), ("é b", "%C3%A9%20b"), ("a%20b", "a%20b"), ("5%#", "5%25%23")],
)
def test_a_path_keeps_its_escapes_and_gains_only_those_that_it_needs(typed, sent, web):
    with pytest.raises(fs.StoreError, match="404"):
        fs.FrameStore(f"{web.url}/{typed}")
    assert web.seen[0].path == f"/{sent}/manifest.json"


@pytest.mark.parametrize("expired", [400, 403])
def test_a_signed_redirect_is_kept_until_it_expires(expired, web, other_web, tiny):
    def sign(query):
        web.fault = lambda r: web.redirect(f"{other_web.url}{r.path}?{query}")
        other_web.fault = lambda r: None if r.path.endswith(f"?{query}") else expired

    sign(SIGNATURE)
    far = web.open(tiny)
    assert_reads(far, tiny)
    web.asked.clear()
    assert_reads(far, tiny)
    assert not web.asked
    sign("renewed")
    assert [cards.numbers(far[1][n]) for n in range(3)] == [20, 21, 22] and len(web.asked) == 1
    other_web.fail(403)
    with pytest.raises(fs.StoreError, match="403 Forbidden"):
        far[1][0]


@pytest.mark.parametrize("way", ["password", "headers", "client_kwargs"])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_credentials_follow_a_redirect_only_on_the_same_server(
    way, elsewhere, web, other_web, tiny
):
    target, headers = other_web if elsewhere else web, {"headers": {"Authorization": "Bearer word"}}
    web.fault = lambda r: None if "?" in r.path else web.redirect(f"{target.url}{r.path}?moved")
    url = web.url_of(tiny).replace("://", "://me:word@" if way == "password" else "://")
    options = {"password": {}, "headers": headers, "client_kwargs": {"client_kwargs": headers}}
    assert_reads(fs.FrameStore(url, storage_options=options[way]), tiny)
    assert all("Authorization" in request.headers for request in web.seen)
    assert not any("Authorization" in request.headers for request in other_web.seen)
    assert len(target.served()) > 1


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
@pytest.mark.parametrize("scheme", ["open", pytest.param("open_as_s3", marks=pytest.mark.slow)])
def test_the_proxy_of_the_environment_is_used(variable, scheme, web, other_web, tiny, monkeypatch):
    other_web.rename = lambda name: name.removeprefix(f"{web.url}/")
    monkeypatch.setenv(variable, other_web.url)
    assert_reads(getattr(web, scheme)(tiny), tiny)
    assert not web.asked
    other_web.asked.clear()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert_reads(getattr(web, scheme)(tiny), tiny)
    assert not other_web.asked


@pytest.mark.parametrize("protocol", ["http", "https"])
def test_client_kwargs_come_from_the_config_of_fsspec(protocol, web, tiny, monkeypatch):
    monkeypatch.setitem(
        fsspec.config.conf, protocol, {"client_kwargs": {"headers": {"X-Lab": "7"}}}
    )
    assert_reads(web.open(tiny), tiny)
    assert {request.headers["X-Lab"] for request in web.seen} == {"7"}


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "7"}, 7),
        (503, {"Retry-After": "Tue, 05 Mar 2024 12:02:05 GMT", "Date": NOON}, 125),
        (429, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, 300),
        (429, {"RateLimit": '"resolvers";r=0;t=283'}, 283),
        (429, {"RateLimit": '"day";r=90;t=5000, "minute"; t=41; r=0'}, 41),
        (429, {"RateLimit": '"day";r=0;t=5000'}, 300),
    ],
)
def test_the_wait_that_a_server_asks_for_is_kept_with_one_warning(
    status, headers, seconds, web, tiny, pauses
):
    far = web.open(tiny)
    web.error_headers = headers
    web.fail(status, times=2)
    with pytest.warns(fs.FrameStoreWarning, match=f"Waiting {seconds} s.*{status}") as caught:
        assert cards.numbers(far[1][3]) == 23
    assert pauses == [seconds, seconds] and len(caught) == 1


@pytest.mark.parametrize(
    "headers", [{}, {"Retry-After": "soon"}, {"Retry-After": NOON}, {"RateLimit": '"a";r=9;t=99'}]
)
def test_pauses_grow_where_a_server_asks_for_no_wait(headers, web, tiny, pauses):
    far = web.open(tiny)
    web.error_headers = headers
    web.fail(503, times=5)
    far[1][3]
    assert len(pauses) == 5 and pauses[0] < pauses[2] < pauses[4] < 1


def test_a_rate_limit_gets_longer_pauses_than_a_fault(web, tiny, pauses):
    far = web.open(tiny)
    for status in 503, 429:
        web.fail(status, times=1)
        far[1][3]
    assert pauses[1] > 2 * pauses[0]
