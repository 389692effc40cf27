"""The chat tab in headless Chromium."""

import json
from collections.abc import Iterator

import pytest
from conftest import CHAT, DESKTOP, KEY, MARKUP, PHONE, ask, button, expect_notice, extend_chats, screenshot, signed_in
from playwright.sync_api import Browser, Page, expect

on_both = pytest.mark.parametrize("page", [DESKTOP, PHONE], ids=["desktop", "phone"], indirect=True)


@pytest.fixture
def page(browser: Browser, url: str, request: pytest.FixtureRequest) -> Iterator[Page]:
    with signed_in(browser, url, getattr(request, "param", PHONE), "", request.node.name) as page:
        expect(page.get_by_label("Message")).to_be_focused()
        yield page


def reply_with(page: Page, *events: object) -> None:
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    page.route(CHAT, lambda route: route.fulfill(body=body, content_type="text/event-stream"))


def whole(text: str) -> object:
    return {"choices": [{"delta": {"content": text}, "finish_reason": "stop"}]}


@on_both
def test_a_chat_streams_and_stops(page: Page) -> None:
    page.keyboard.type("What is the capital of France? Answer in one sentence.\n")
    expect(page.locator(".assistant")).to_contain_text("Paris")
    expect(page.locator("#chat-status")).to_contain_text("tokens")
    extend_chats(page, ignore_eos=True)
    with page.expect_request(CHAT) as second:
        page.keyboard.type("Now write a very long story about it.\n")
    assert [message["role"] for message in second.value.post_data_json["messages"]] == ["user", "assistant", "user"]
    expect(page.locator(".assistant[aria-busy=true] .content")).not_to_be_empty()
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    expect(page.locator("#chat-status")).to_be_empty()
    expect(page.locator(".note").last).to_contain_text("You stopped this reply")


def test_the_page_samples_as_the_model_asks(page: Page) -> None:
    models = {"data": [{"id": "model", "task": "chat", "model_defaults": ["temperature"]}, {"task": "novel"}]}
    page.route("**/v1/models", lambda route: route.fulfill(json=models))
    page.route(CHAT, lambda route: route.fulfill(body="data: [DONE]\n\n"))
    page.reload()
    page.get_by_label("Message").fill("Hi")
    with page.expect_request(CHAT) as asked:
        page.keyboard.press("Enter")
    assert "temperature" not in asked.value.post_data_json and asked.value.post_data_json["top_p"] == 0.95


@on_both
def test_markup_stays_text(page: Page) -> None:
    text = f"A {MARKUP}{'w' * 200}"
    deltas = [{"choices": [{"delta": {key: text}}]} for key in ("reasoning_content", "content")]
    reply_with(page, *deltas, {"error": {"message": text}})
    ask(page, text)
    for selector in (".user", ".reasoning", ".content p:not(:has(.unparsed))"):
        expect(page.locator(selector)).to_have_text(text)
    expect_notice(page, text)
    expect(page.locator(".note")).to_contain_text("This reply broke off")
    assert page.locator("img, b").count() == 0


CODE = 'if a < b:\n    print("<b>a line that is far too long to fit on the screen of a phone</b>")'
MARKDOWN = f"""## Tea

Use **fresh** water and `leaves`.

3. Boil
4. Pour
   - slowly

| Tea | Minutes |
|---|---|
| Green | 2 |

```python
{CODE}
```
"""


@on_both
def test_markdown_is_rendered_and_its_code_is_copied(page: Page) -> None:
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    reply_with(page, whole(MARKDOWN))
    ask(page, "How do I make tea?")
    shown = {"h2": "Tea", "strong": "fresh", "code": "leaves", "ol[start='3'] ul": "slowly", "td:last-child": "2"}
    for selector, text in shown.items():
        expect(page.locator(f".content {selector}")).to_have_text(text)
    button(page, "Copy").click()
    expect(button(page, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == CODE

    # Over plain HTTP, as from a phone, a page has no clipboard.
    page.evaluate("navigator.clipboard.writeText('').then(() => delete Navigator.prototype.clipboard)")
    page.locator(".copy").click()
    page.get_by_label("Message").press("Control+v")
    assert page.get_by_label("Message").input_value().strip() == CODE
    page.get_by_label("Message").clear()


def test_links_and_images_are_text(page: Page, url: str) -> None:
    text = f'[a]({url}/a "t") ![b]({url}/b) <{url}/c> [d](javascript:alert(1))\n\n<div>{MARKUP}</div>'
    reply_with(page, whole(text))
    ask(page, "Hi")
    expect(page.locator(".content p")).to_have_text(f"a ({url}/a) b ({url}/b) {url}/c d (javascript:alert(1))")
    expect(page.locator(".content pre")).to_have_text(f"<div>{MARKUP}</div>")
    attributes = "(nodes) => nodes.flatMap((node) => node.getAttributeNames())"
    assert set(page.locator(".content *").evaluate_all(attributes)) == {"class"}
    assert page.locator("a, img, b").count() == 0


def test_a_reply_that_cannot_be_parsed_is_shown_as_written(page: Page) -> None:
    text = "**long** " * 15_000
    reply_with(page, whole(text))
    ask(page, "Hi")
    expect(page.locator(".unparsed")).to_have_text(text)


def test_a_reload_keeps_the_work_and_only_this_tab_has_the_key(page: Page) -> None:
    reply_with(page, whole("**Hello**"))
    ask(page, "Hi")
    expect(page.locator(".content strong")).to_have_text("Hello")
    page.route(CHAT, lambda _: None)
    ask(page, "Unanswered")
    page.get_by_label("Message").fill("A draft")
    page.get_by_role("tab", name="Speech").click()
    page.get_by_label("Text").fill("An article")
    page.reload()
    expect(page.get_by_label("Text")).to_have_value("An article")
    expect(page.get_by_label("Text")).to_be_focused()
    page.get_by_role("tab", name="Chat").click()
    expect(page.get_by_label("Message")).to_have_value("A draft")
    expect(page.locator(".user")).to_have_text(["Hi", "Unanswered"])
    expect(page.locator(".content strong")).to_have_text("Hello")
    expect(page.locator(".note").last).to_contain_text("No reply came")
    assert KEY not in json.dumps(page.context.storage_state(indexed_db=True))


def test_a_question_that_fails_stays_beside_a_new_draft(page: Page) -> None:
    held = []
    page.route(CHAT, lambda route: held.append(route))
    with page.expect_request(CHAT):
        ask(page, "First")
    ask(page, "Second")
    (route,) = held
    route.fulfill(status=429, json={"error": {"message": "the queue is full"}})
    expect_notice(page, "The server is busy. Wait a moment and try again.")
    expect(page.locator(".user")).to_have_text("First")
    screenshot(page, "failed-question")
    button(page, "Edit").click()
    expect(page.get_by_label("Message")).to_have_value("First\n\nSecond")
    expect(page.get_by_role("log")).to_be_empty()


def test_new_chat_can_be_undone_even_after_another_has_begun(page: Page) -> None:
    reply_with(page, whole("Hello"))
    ask(page, "Old")
    expect(page.locator(".content")).to_have_text("Hello")
    button(page, "New chat").dblclick()
    expect(page.get_by_role("log")).to_be_empty()
    button(page, "Undo").click()
    expect(page.locator(".user")).to_have_text("Old")
    button(page, "New chat").click()
    with page.expect_request(CHAT) as asked:
        ask(page, "New")
    assert len(asked.value.post_data_json["messages"]) == 1
    for question in ("Old", "New"):
        button(page, "Other chat").click()
        expect(page.locator(".user")).to_have_text(question)


def test_a_full_store_is_reported(page: Page) -> None:
    page.get_by_label("Message").evaluate("""(box) => {
        Storage.prototype.setItem = () => { throw new DOMException("full", "QuotaExceededError"); };
    }""")
    page.get_by_label("Message").fill("A draft")
    expect_notice(page, "a reload would lose it")


def test_a_server_that_answers_but_cannot_serve_is_explained(page: Page) -> None:
    error = {"error": {"message": "for programmers"}}
    for path, answer, advice in [
        ("health", {"status": 503, "json": error}, "has stopped working. Restart ggml-serve"),
        ("health", {"status": 503, "body": "<html>A proxy's page"}, "The server cannot be reached"),
        ("v1/models", {"status": 403, "json": error}, "Restart it with --allow-origin http://127.0.0.1:"),
    ]:
        page.unroute_all()
        page.route(f"**/{path}", lambda route, _, answer=answer: route.fulfill(**answer))
        page.reload()
        expect_notice(page, advice)


def test_a_long_wait_for_the_model_is_shown(page: Page) -> None:
    page.clock.install()
    page.route(CHAT, lambda _: None)
    ask(page, "Hi")
    page.clock.fast_forward(11_000)
    expect(page.locator("#chat-status")).to_contain_text("Still waiting for the model")
