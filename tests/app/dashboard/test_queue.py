import re

import pytest

from tests.app.helpers import post


@pytest.fixture
def queued(client, tuner):
    """The ids of more jobs than a page holds. The first is running."""
    tuner.may_finish.clear()
    ids = [post(client, input=[n, 4, 8, 8], wait_s=0).json()["id"] for n in range(1, 53)]
    assert tuner.entered.wait(60)
    return ids


def cancel_addresses(page):
    return re.findall(r'action="(/jobs/\w+/cancel[^"]*)"', page.text)


def listed(page):
    return [address.split("/")[2] for address in cancel_addresses(page)]


def follow_more(client, page):
    return client.get(re.search(r'id="more-jobs" href="([^"]*)"', page.text)[1])


def test_the_overview_leads_to_every_job(client, queued):
    overview = client.get("/")
    assert "1 pass running and 51 queued" in overview.text
    first = follow_more(client, overview)
    second = follow_more(client, first)
    assert (listed(overview), listed(first) + listed(second)) == (queued[:5], queued)
    assert client.get("/jobs?offset=-1").status_code == 422


@pytest.mark.parametrize("path", ["/", "/jobs"])
def test_the_button_cancels_and_comes_back(client, queued, path):
    address = cancel_addresses(client.get(path))[1]
    assert client.post(address, headers={"Origin": "http://other.example"}).status_code == 403
    assert queued[1] in listed(client.get(path))
    page = client.post(address)
    assert (page.url.path, listed(page)[:2]) == (path, [queued[0], queued[2]])
    assert "It was cancelled" in client.get(f"/jobs/{queued[1]}").text
