"""Drives the checkout page in headless Chromium: checkout.py PORT [PICTURE]."""

import shutil
import sys

from playwright.sync_api import Page, Route, expect, sync_playwright

ORIGIN = f"http://127.0.0.1:{sys.argv[1]}"


def payments(page: Page) -> int:
    account = page.request.get(f"{ORIGIN}/account", headers={"Authorization": "Bearer buyer-token"})
    return int(account.json()["entries"])


def expect_paid(page: Page, total: int, *, replayed: bool) -> str:
    expect(page.locator("#status")).to_contain_text("Paid. Receipt pay_")
    expect(page.locator("#replay")).to_be_visible(visible=replayed)
    expect(page.locator("#pay")).to_be_disabled()
    assert payments(page) == total
    return page.inner_text("#status")


def start_again(page: Page) -> None:
    with page.expect_navigation():
        page.click("#reset")


def lose_reply(route: Route) -> None:
    route.fetch()
    route.abort()


def exercise(page: Page) -> None:
    page.goto(ORIGIN)
    page.dblclick("#pay")
    receipt = expect_paid(page, 1, replayed=False)

    page.reload()
    assert expect_paid(page, 1, replayed=True) == receipt
    if len(sys.argv) > 2:
        page.screenshot(path=sys.argv[2])

    # The page retries by itself.
    start_again(page)
    page.route("**/payments", lose_reply, times=1)
    page.click("#pay")
    assert expect_paid(page, 2, replayed=True) != receipt

    # A reload while the server has paid, and its reply is still on the way.
    start_again(page)
    page.route("**/payments", lambda route: route.fetch(), times=1)
    page.click("#pay")
    expect(page.locator("#pay")).to_be_disabled()
    while payments(page) < 3:
        page.wait_for_timeout(10)
    page.reload()
    expect_paid(page, 3, replayed=True)

    # Two requests that get past the disabled button still share their key.
    start_again(page)
    page.evaluate("document.forms[0].requestSubmit(); document.forms[0].requestSubmit()")
    page.wait_for_function("performance.getEntriesByName(origin + '/payments').length == 2")
    print(payments(page), "payments")


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
    expect.set_options(timeout=30_000)
    exercise(browser.new_page(viewport={"width": 480, "height": 490}))
