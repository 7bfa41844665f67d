"""The HTTP interface on a plain server, with the real predictor behind it. test_serve.py has Ray Serve."""

import asyncio
import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
import uvicorn
from helpers import CHROMIUM_FLAGS, assert_same_types

from lrn_ray.config import ServeConfig
from lrn_ray.inputs import Request, parse_mentions
from lrn_ray.model.description import Description
from lrn_ray.service.answering import answer_each
from lrn_ray.service.app import build_app
from lrn_ray.service.guard import key_digest

TEXT = "They were arrested by [[FBI agents]]."
LIMITS = ServeConfig(
    max_body_bytes=50_000,
    max_text_characters=3000,
    max_raw_characters=500,
    max_mentions=8,
    max_labels=5,
    queue_mentions=8,
)


class Backend:
    def __init__(self, typer, thresholds):
        self.typer, self.thresholds, self.is_open = typer, thresholds, threading.Event()
        self.is_open.set()

    async def answer(self, request):
        await asyncio.to_thread(self.is_open.wait)
        return answer_each(self.typer, [request])[0]

    async def is_ready(self):
        return self.is_open.is_set()

    def keep_thresholds(self, thresholds):
        self.thresholds = thresholds


@contextmanager
def serving(model, typer, key=None):
    description = Description.load(model)
    backend = Backend(typer, description.decider.thresholds)
    server = uvicorn.Server(
        uvicorn.Config(build_app(backend, description, None, LIMITS, key_digest(key)), log_level="error")
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", backend
        finally:
            backend.is_open.set()
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def url(model, typer):
    with serving(model, typer) as (address, _):
        yield address


def post(url, *mentions, **fields):
    return requests.post(f"{url}/v1/types", json={"mentions": mentions, **fields})


def test_http_gives_what_python_gives(url, typer):
    mentions = [TEXT, {"id": 7, "text": "😀 Lisbon", "start": 2, "end": 8, "row": [1]}, {"text": "Amara Okafor, FBI"}]
    for options in ({}, {"labels": {"/person/spy": ["agent"]}, "explain": True}):
        expected = [found.to_dict() for found in typer.predict(mentions, **options)]
        assert post(url, *mentions, **options).json() == {"results": expected}
    assert post(url).json() == {"results": []}


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"mentions": ["x" * 50_000]}, 413, "50,000 bytes (serve.max_body_bytes)"),
        ({"mentions": ["[[x]]" + "x" * 3000]}, 422, "3,000 (serve.max_text_characters)"),
        ({"mentions": ["x" * 300, {"text": "x", "note": "x" * 300}]}, 422, "500 (serve.max_raw_characters)"),
        ({"mentions": [TEXT] * 9}, 422, "8 (serve.max_mentions)"),
        ({"mentions": ["Lisbon, " * 9]}, 422, "9 mentions, over the limit of 8"),
        ({"mentions": [], "labels": list("abcdef")}, 422, "5 (serve.max_labels)"),
        ({"mentions": [], "labels": ["/a/b/c/d/e/f"]}, 422, "5 (serve.max_labels)"),
        ({"mentions": [TEXT, {"text": "a", "start": 0, "end": 9}]}, 422, "mention 2: the span 0:9 is out of range"),
        ({"mentions": [{"text": "a", "start": "0"}]}, 422, "mentions.0.start"),
        ({"mentions": ["[[" + "coach " * 200 + "]]"]}, 422, "over the model's limit"),
        ({"mentions": ["[[\ud800]]"]}, 422, ""),
        ({"mentions": [{"text": TEXT, "id": "\ud800"}]}, 422, ""),
        ({"mentions": [{"text": TEXT, "x": {"\ud800": 1}}]}, 422, ""),
        ({"mentions": [TEXT], "labels": {"\ud800": []}}, 422, ""),
        ({"mentions": [TEXT], "\ud800": 1}, 422, ""),
        (b'{"mentions": [], "thresholds": {"decision": NaN}}', 422, "thresholds.decision"),
        (b'{"mentions": [{"text": "[[a]]", "x": %s}]}' % (b"[" * 600 + b"]" * 600), 422, "nested too deep"),
        (b'{"mentions": [', 422, "JSON"),
        (b"[" * 40_000, 400, "parsing"),
        (b"\xff\xfe\xfd", 400, "parsing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_a_4xx_that_names_the_cause(url, body, status, cause):
    data = body if isinstance(body, bytes) else json.dumps(body)
    response = requests.post(f"{url}/v1/types", data, headers={"Content-Type": "application/json"})
    assert response.status_code == status and cause in response.json()["detail"]


def test_a_body_without_a_stated_length_is_limited_too(url):
    assert requests.post(f"{url}/v1/types", iter([b" " * 9000] * 6)).status_code == 413


def test_one_request_never_fails_its_batch_mates_and_its_text_is_not_logged(typer, caplog, monkeypatch):
    answer = typer.answer

    def fragile(requests):
        if crashing := [request for request in requests if "secret" in request.rows[0].text]:
            raise RuntimeError(crashing[0].rows[0].text)
        return answer(requests)

    monkeypatch.setattr(typer, "answer", fragile)
    texts = [TEXT, "[[" + "coach " * 200 + "]]", "A [[secret]] plan", TEXT, TEXT]
    answers = answer_each(typer, [Request(parse_mentions(text)) for text in texts])
    assert [found.status for found in answers] == [200, 422, 500, 200, 200]
    assert_same_types(json.loads(answers[3].body)["results"], [typer.predict(TEXT)[0].to_dict()])
    assert "A secret plan" not in caplog.text + answers[2].body.decode()


def test_a_full_queue_refuses_at_once_and_then_recovers(model, typer):
    with serving(model, typer) as (url, backend), ThreadPoolExecutor() as pool:
        backend.is_open.clear()
        waiting = pool.submit(post, url, *[TEXT] * 8)
        while "lrn_queued_mentions 8.0" not in requests.get(f"{url}/metrics").text:
            time.sleep(0.01)
        refused = post(url, TEXT)
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert requests.get(f"{url}/healthz").status_code == 503
        backend.is_open.set()
        assert (waiting.result().status_code, post(url, TEXT).status_code) == (200, 200)
        metrics = requests.get(f"{url}/metrics").text
        assert (
            "lrn_mentions_total 9.0" in metrics and 'lrn_requests_total{route="/v1/types",status="429"} 1.0' in metrics
        )


def test_thresholds_change_for_one_request_or_for_all(model, typer):
    with serving(model, typer) as (url, _):

        def count(**fields):
            return len(post(url, TEXT, **fields).json()["results"][0]["types"])

        assert count(thresholds={"decision": 1}) == 1 < count(thresholds={"decision": 0.01})
        assert requests.put(f"{url}/v1/thresholds", json={"decision": 0.01}).json()["decision"] == 0.01
        assert count() == count(thresholds={"decision": 0.01})
        assert requests.get(f"{url}/v1/model").json()["thresholds"]["decision"] == 0.01


def test_without_a_key_only_a_loopback_name_is_answered(url):
    statuses = [
        requests.get(f"{url}/v1/model", headers={"Host": host}).status_code for host in ("localhost:1", "my.example")
    ]
    assert statuses == [200, 403]


def test_with_a_key_all_but_the_page_and_health_need_it(model, typer):
    with serving(model, typer, "sesame") as (url, _):
        for given, status in (("", 401), ("Bearer ", 401), ("Bearer sésame", 401), ("Bearer sesame", 200)):
            for path in ("v1/model", "metrics"):
                assert requests.get(f"{url}/{path}", headers={"Authorization": given}).status_code == status
        assert post(url, TEXT).status_code == 401
        assert [requests.get(f"{url}/{path}").status_code for path in ("", "healthz")] == [200, 200]


@pytest.mark.slow
def test_schemathesis_finds_no_fault(model, typer, tmp_path):
    with serving(model, typer) as (url, _):
        # A schema cannot say that a span must lie within its text, so a valid body may still be refused.
        options = "--seed 0 --max-examples 60 --exclude-checks positive_data_acceptance --generation-database none"
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json", *options.split()]
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=200)
    assert result.returncode == 0, result.stdout


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_works_by_keyboard_and_keeps_text_as_text(model, typer):
    from playwright.sync_api import expect, sync_playwright

    markup = "<img src=x onerror=alert(1)>"
    with serving(model, typer, "sesame") as (url, _), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS).new_page()
        fetched, keys = [], page.keyboard
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(url)
        keys.press("Control+A")
        keys.insert_text(f"😀 {markup} FBI in Lisbon")
        for key in [*["Shift+ArrowLeft"] * 7, "Control+Enter"]:
            keys.press(key)
        expect(page.get_by_label("API key")).to_be_focused()
        keys.insert_text("sesame")
        keys.press("Enter")
        expect(page.locator("mark")).to_have_text(["Lisbon"])
        assert page.locator("li").first.inner_text().split()[0] in typer.labels
        keys.press("Shift+Tab")
        keys.insert_text(markup)
        for key in ("Tab", "Tab", "Tab", "Enter"):
            keys.press(key)
        expect(page.locator("mark")).to_have_text(["FBI", "Lisbon"])
        expect(page.locator("li").first).to_contain_text(markup)
        assert page.locator("img").count() == 0 and all(address.startswith(url) for address in fetched)
