"""The playground in headless Chromium. `tests/e2e/playground.rs` starts its server and runs this file.

SCREENSHOTS names a folder for pictures of the page, one of which the README shows.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

URL, KEY = os.environ["PLAYGROUND_URL"], os.environ["PARAPHRASED_API_KEY"]
# It only keeps a broken test from hanging.
PATIENCE_MS = 240_000


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """The page with its key entered. It must throw nothing, and call only its own server."""
    context = browser.new_context(
        viewport={"width": 1120, "height": 760},
        permissions=["clipboard-read", "clipboard-write"],
        reduced_motion="reduce",
    )
    context.set_default_timeout(PATIENCE_MS)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("request", lambda request: None if request.url.startswith(URL) else faults.append(request.url))
    page.goto(URL)
    expect(page.get_by_role("alert")).to_have_text("This server needs an API key.")
    page.keyboard.type(KEY)
    page.keyboard.press("Tab")
    expect(page.locator("#about")).to_contain_text("Version")
    yield page
    context.close()
    assert faults == []


def paraphrases(page: Page) -> list[str]:
    expect(page.get_by_role("status")).to_contain_text("found in")
    return page.locator("#results p").all_text_contents()


def photograph(page: Page, name: str) -> None:
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def test_protected_words_stay_changed_ones_are_marked_and_the_trace_shows(page: Page) -> None:
    source = page.get_by_label("Sentence").input_value().lower()
    page.get_by_role("button", name="cancel", exact=True).click()
    page.get_by_label("Seed").fill("1")
    with page.expect_request("**/paraphrase") as sent:
        page.get_by_role("button", name="Paraphrase").click()
    assert (sent.value.post_data_json or {})["keywords"] == ["cancel"]
    found = paraphrases(page)
    assert found and all("cancel" in text for text in found)
    for row in page.locator("#results li").all():
        marks, words = row.locator("mark").all_text_contents(), re.findall(r"[\w']+", row.locator("p").inner_text())
        assert {word for word in words if word.lower() not in source} <= set(marks)
        assert 0 < len(marks) < len(words)
        expect(row).to_contain_text(re.compile(r"meaning \d\.\d\d · edit distance 0\.\d\d"))

    page.get_by_role("button", name="Watch the denoising").click()
    expect(page.locator("#trace li")).to_have_count(8)
    sigmas = [float(text.removeprefix("σ ")) for text in page.locator("#trace small").all_text_contents()]
    assert sigmas == sorted(sigmas, reverse=True)
    photograph(page, "playground")


def test_the_keyboard_does_it_all_and_the_copied_curl_gives_the_same_reply(page: Page) -> None:
    keys = page.keyboard
    bolder = float(page.locator("#diversity").input_value()) + 0.1
    keys.press("Control+A")
    keys.type("Where's my parcel at the moment?")
    for key in [*["Tab"] * 3, "Space", *["Tab"] * 5, "ArrowRight", "ArrowRight", "Tab", "Tab", "7", "Enter"]:
        keys.press(key)
    found = paraphrases(page)
    for key in ["Tab", "Tab", "Tab", "Enter"]:
        keys.press(key)
    expect(page.get_by_role("button", name="Copied")).to_be_focused()

    command = page.evaluate("navigator.clipboard.readText()")
    assert f'"keywords":["parcel"],"diversity":{bolder:g},"seed":7' in command and KEY not in command
    reply = json.loads(subprocess.run(["bash", "-c", command], check=True, capture_output=True).stdout)
    assert found and [one["text"] for one in reply["results"][0]["paraphrases"]] == found


def test_on_a_phone_markup_stays_text_and_nothing_overflows(page: Page) -> None:
    page.set_viewport_size({"width": 340, "height": 680})
    page.emulate_media(color_scheme="dark")
    code = f'`<img src="{"x" * 80}">`'
    page.get_by_label("Seed").fill("1")
    page.get_by_label("Sentence").fill(f"How can I add {code} to my page?")
    page.get_by_label("Sentence").press("Enter")
    found = paraphrases(page)
    assert found and all(code in text for text in found)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    photograph(page, "phone")


def test_an_error_shows_its_cause_and_the_llm_takes_a_template_and_a_preset(page: Page) -> None:
    page.get_by_label("Sentence").fill(" ")
    page.get_by_role("button", name="Paraphrase").click()
    expect(page.get_by_role("alert")).to_have_text("text is blank")

    page.get_by_label("Sentence").fill("The shop opens late.")
    page.get_by_label("Engine").select_option(label="LLM")
    expect(page.get_by_label("Diversity")).to_be_hidden()
    page.get_by_label("Template").select_option("1S.C")
    page.get_by_label("Preset").select_option("none")
    page.get_by_role("button", name="Paraphrase").click()
    # The model loads at this first use, and the page waits for it.
    expect(page.get_by_role("status")).to_contain_text("(1S.C, none)")
    expect(page.get_by_role("alert", include_hidden=True)).to_be_empty()
