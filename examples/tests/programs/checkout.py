"""Drives the checkout page in headless Chromium: checkout.py PORT SQLITE_FILE [unittest's arguments].

With IDEM_PICTURE set, it saves the manual's picture of the page there.
"""

import os
import re
import shutil
import sqlite3
import sys
import time
import unittest
from collections.abc import Callable
from email.utils import formatdate

from playwright.sync_api import Page, Request, Route, expect, sync_playwright

ORIGIN = f"http://127.0.0.1:{sys.argv[1]}"
DATABASE = sqlite3.connect(sys.argv[2], timeout=30, isolation_level=None)
PAYMENTS = "**/payments"
HOUR = 3600

NO_PAUSES = "{ const later = setTimeout; window.setTimeout = (action) => later(action); }"
NO_STORAGE = """
    IDBFactory.prototype.open = Storage.prototype.getItem = () => {
        throw new DOMException("Access is denied.", "SecurityError");
    };"""
FULL_DISK = "IDBObjectStore.prototype.put = function () { this.transaction.abort(); return {}; }; undefined"
OVERWRITE = """async (value) => {
    const opening = indexedDB.open("checkout");
    await new Promise((done) => (opening.onsuccess = done));
    const transaction = opening.result.transaction("attempts", "readwrite");
    transaction.objectStore("attempts").put(value, "tickets");
    await new Promise((done) => (transaction.oncomplete = done));
}"""


def charges() -> int:
    return int(DATABASE.execute("SELECT count(*) FROM entries WHERE cents < 0").fetchone()[0])


def set_balances(cents: int) -> None:
    DATABASE.execute("UPDATE accounts SET balance = ?", [cents])


def lose_request(route: Route) -> None:
    route.abort()


def lose_reply(route: Route) -> None:
    route.fetch()
    route.abort()


def until(page: Page, is_done: Callable[[], object]) -> None:
    for _ in range(3000):
        if is_done():
            return
        page.wait_for_timeout(10)
    raise TimeoutError


def status(page: Page) -> str:
    """What the page says once it has come to rest."""
    expect(page.locator("#status")).to_have_text(re.compile(r"[^…]$"))
    return page.inner_text("#status")


def pay(page: Page, token: str | None = None) -> None:
    if token is not None:
        page.fill("#token", token)
    page.click("#pay")
    status(page)


def pay_in_vain(page: Page, loss: Callable[[Route], None]) -> None:
    page.route(PAYMENTS, loss)
    pay(page)
    page.unroute(PAYMENTS)


def hold_reply(page: Page) -> Callable[[], None]:
    """Pays, and keeps the server's reply from the page until the result is called."""
    held = []
    page.route(PAYMENTS, lambda route: held.append((route, route.fetch())), times=1)
    page.click("#pay")
    until(page, lambda: held)
    route, response = held[0]
    return lambda: route.fulfill(response=response)


def start_again(page: Page) -> None:
    page.click("#reset")
    expect(page.locator("#status")).to_be_empty()


class Checkout(unittest.TestCase):
    def setUp(self) -> None:
        DATABASE.executescript("DELETE FROM entries; DELETE FROM idem_keys")
        set_balances(10_000)
        self.context = browser.new_context(viewport={"width": 480, "height": 490})
        self.addCleanup(self.context.close)
        self.context.add_init_script(NO_PAUSES)
        self.sent: list[Request] = []
        self.context.on("request", lambda sent: self.sent.append(sent) if sent.method == "POST" else None)
        self.page = self.new_tab()

    def new_tab(self) -> Page:
        page = self.context.new_page()
        page.goto(ORIGIN)
        expect(page.locator("button:enabled:visible").first).to_be_visible()
        return page

    def age_server(self, hours: int) -> None:
        """Moves the server's clock on, for its records and for its `Date` header. The browser's stays."""
        DATABASE.execute("UPDATE idem_keys SET expires_at = expires_at - ?", [hours * HOUR * 10**6])
        date = {"Date": formatdate(time.time() + hours * HOUR, usegmt=True)}
        self.context.route(
            f"{ORIGIN}/",
            lambda route: route.fulfill(headers=date) if route.request.method == "HEAD" else route.fallback(),
        )

    def check(self, page: Page, words: str, *, charged: int) -> str:
        said = status(page)
        self.assertEqual(charges(), charged, f"charges, and the page says: {said}")
        self.assertIn(words, said)
        return said

    def check_paid(self, page: Page, *, charged: int = 1, replayed: bool = False) -> str:
        receipt = self.check(page, "Paid. Receipt pay_", charged=charged)
        expect(page.locator("#replay")).to_be_visible(visible=replayed)
        expect(page.locator("#pay")).to_be_disabled()
        return receipt

    # Repeats

    def test_a_double_click_pays_once_and_a_new_payment_pays_again(self) -> None:
        self.page.dblclick("#pay")
        receipt = self.check_paid(self.page)
        start_again(self.page)
        pay(self.page)
        self.assertNotEqual(self.check_paid(self.page, charged=2), receipt)

    def test_two_submits_that_get_past_the_disabled_button_pay_once(self) -> None:
        self.page.evaluate("document.forms[0].requestSubmit(); document.forms[0].requestSubmit()")
        self.page.evaluate("navigator.locks.request('checkout', () => {})")
        self.check(self.page, "Paid", charged=1)

    def test_a_lost_reply_is_retried(self) -> None:
        self.page.route(PAYMENTS, lose_reply, times=1)
        pay(self.page)
        self.check_paid(self.page, replayed=True)
        if picture := os.environ.get("IDEM_PICTURE"):
            self.page.screenshot(path=picture)

    def test_answers_that_settle_nothing_are_retried(self) -> None:
        self.page.route(PAYMENTS, lambda route: route.fulfill(status=409, json={}), times=1)
        self.page.route(PAYMENTS, lambda route: route.fulfill(status=503, json={}), times=1)
        self.page.route(PAYMENTS, lambda route: route.fulfill(body="<h1>Hotel Wi-Fi</h1>"), times=1)
        pay(self.page)
        self.check_paid(self.page)

    def test_a_request_that_hangs_times_out_and_is_retried(self) -> None:
        self.page.clock.install()
        hold_reply(self.page)
        self.page.clock.fast_forward("01:00")
        self.check_paid(self.page, replayed=True)

    def test_a_shop_that_is_down_leaves_no_attempt(self) -> None:
        self.context.set_offline(True)
        pay(self.page)
        self.check(self.page, "Nothing was charged", charged=0)
        self.context.set_offline(False)
        pay(self.page)
        self.check_paid(self.page)

    def test_a_decline_is_final(self) -> None:
        set_balances(0)
        pay(self.page)
        set_balances(10_000)
        self.page.reload()
        self.check(self.page, "Not paid. The balance is too low.", charged=0)
        start_again(self.page)
        pay(self.page)
        self.check_paid(self.page)

    # Coming back

    def test_a_receipt_outlives_its_key(self) -> None:
        pay(self.page)
        receipt = self.check_paid(self.page)
        self.age_server(hours=25)
        self.page.reload()
        self.assertEqual(self.check_paid(self.page), receipt)
        self.assertEqual(len(self.sent), 1)

    def test_an_open_attempt_outlives_its_tab(self) -> None:
        pay_in_vain(self.page, lose_reply)
        self.page.close()
        page = self.new_tab()
        pay(page)
        self.check_paid(page, replayed=True)

    def test_a_reload_before_the_reply_keeps_the_key(self) -> None:
        hold_reply(self.page)
        self.page.reload()
        self.check(self.page, "may have been made", charged=1)
        pay(self.page)
        self.check_paid(self.page, replayed=True)

    def test_a_buyer_who_gave_up_is_asked_first(self) -> None:
        pay_in_vain(self.page, lose_request)
        self.sent.clear()
        self.page.reload()
        self.check(self.page, "may have been made", charged=0)
        self.assertEqual(self.sent, [])
        pay(self.page)
        self.check_paid(self.page)

    def test_an_open_attempt_is_dropped_only_after_a_warning(self) -> None:
        pay_in_vain(self.page, lose_reply)
        self.page.once("dialog", lambda dialog: dialog.dismiss())
        self.page.click("#reset")
        self.page.reload()
        self.check(self.page, "may have been made", charged=1)
        self.page.once("dialog", lambda dialog: dialog.accept())
        start_again(self.page)
        pay(self.page)
        self.check_paid(self.page, charged=2)

    # Clocks

    def test_a_key_that_may_have_lapsed_is_not_sent_on_a_click(self) -> None:
        pay_in_vain(self.page, lose_reply)
        self.age_server(hours=25)
        pay(self.page)
        self.check(self.page, "Check your account", charged=1)
        expect(self.page.locator("#pay")).to_be_disabled()

    def test_a_key_that_lapses_between_two_retries_is_not_sent(self) -> None:
        def sleep_for_a_day(route: Route) -> None:
            route.fetch()
            self.age_server(hours=25)
            route.abort()

        self.page.route(PAYMENTS, sleep_for_a_day, times=1)
        pay(self.page)
        self.check(self.page, "Check your account", charged=1)

    def test_a_retry_does_not_extend_the_life_of_a_key(self) -> None:
        pay_in_vain(self.page, lose_reply)
        for hours in [11, 22]:
            self.age_server(hours)
            pay_in_vain(self.page, lose_request)
        self.check(self.page, "Check your account", charged=1)

    def test_a_key_from_the_future_is_not_sent(self) -> None:
        pay_in_vain(self.page, lose_reply)
        self.age_server(hours=-25)
        pay(self.page)
        self.check(self.page, "Check your account", charged=1)

    def test_a_wrong_clock_in_the_browser_does_not_end_an_attempt(self) -> None:
        pay_in_vain(self.page, lose_reply)
        self.page.clock.set_fixed_time("2100-01-01")
        pay(self.page)
        self.check_paid(self.page, replayed=True)

    # Tokens

    def correct_token(self, token: str) -> None:
        pay(self.page, token)
        self.check(self.page, "That token is not valid.", charged=0)
        pay(self.page, " buyer-token ")
        self.check_paid(self.page)

    def test_a_token_that_fits_no_header_can_be_corrected(self) -> None:
        self.correct_token("buyer-tokeń")

    def test_a_wrong_token_can_be_corrected(self) -> None:
        self.correct_token("guess")

    def test_a_wrong_token_can_be_corrected_after_a_lost_reply(self) -> None:
        self.page.route(PAYMENTS, lose_reply, times=1)
        pay(self.page, "guess")
        self.check(self.page, "That token is not valid.", charged=0)
        pay(self.page, "buyer-token")
        self.check_paid(self.page)

    def test_a_refusal_after_a_lost_reply_keeps_the_key(self) -> None:
        for code in [401, 429]:
            self.page.route(
                PAYMENTS, lambda route, _, code=code: route.fulfill(status=code, json={}), times=1
            )
            self.page.route(PAYMENTS, lose_reply, times=1)
            pay(self.page)
            self.assertNotIn("Not paid", status(self.page))
        pay(self.page)
        self.check_paid(self.page, replayed=True)

    def test_an_open_attempt_is_not_sent_for_another_account(self) -> None:
        pay_in_vain(self.page, lose_reply)
        self.sent.clear()
        pay(self.page, "shop-token")
        self.check(self.page, "another token", charged=1)
        self.assertEqual(self.sent, [])
        pay(self.page, "buyer-token")
        self.check_paid(self.page, replayed=True)

    # Two tabs

    def test_two_tabs_at_once_pay_once(self) -> None:
        other = self.new_tab()
        # Both clicks come before either tab has a key.
        held: list[Route] = []
        self.context.route("**/*", lambda route: held.append(route), times=1)
        self.page.click("#pay")
        until(self.page, lambda: held)
        other.click("#pay")
        held[0].continue_()
        self.assertEqual(self.check_paid(other), self.check_paid(self.page))

    def test_a_tab_takes_over_from_one_that_is_closed_while_it_pays(self) -> None:
        other = self.new_tab()
        hold_reply(self.page)
        other.click("#pay")
        self.page.close()
        self.check(other, "may have been made", charged=1)
        pay(other)
        self.check_paid(other, replayed=True)

    def test_a_stale_tab_does_not_drop_a_newer_attempt(self) -> None:
        pay(self.page)
        other = self.new_tab()
        start_again(other)
        pay_in_vain(other, lose_reply)
        self.page.click("#reset")
        self.check(self.page, "may have been made", charged=2)
        pay(self.page)
        self.check_paid(self.page, charged=2, replayed=True)

    def test_a_stale_tab_does_not_retry_with_a_new_key(self) -> None:
        pay_in_vain(self.page, lose_reply)
        other = self.new_tab()
        pay(other)
        start_again(other)
        pay(self.page)
        self.check(self.page, "another tab", charged=1)

    # Storage

    def test_nothing_is_sent_without_storage(self) -> None:
        self.page.add_init_script(NO_STORAGE)
        self.page.reload()
        self.check(self.page, "site data", charged=0)
        expect(self.page.locator("#pay")).to_be_disabled()

    def test_nothing_is_sent_if_the_key_cannot_be_saved(self) -> None:
        self.page.evaluate(FULL_DISK)
        pay(self.page)
        self.check(self.page, "site data", charged=0)

    def test_a_receipt_that_cannot_be_saved_is_still_shown(self) -> None:
        deliver = hold_reply(self.page)
        self.page.evaluate(FULL_DISK)
        deliver()
        receipt = self.check_paid(self.page)
        self.page.reload()
        pay(self.page)
        self.assertEqual(self.check_paid(self.page, replayed=True), receipt)

    def test_a_corrupt_record_counts_as_a_payment_that_may_have_been_made(self) -> None:
        key = "0" * 36
        records: list[object] = [
            "{",
            None,
            {"key": key},
            {"key": "ń", "since": 1},
            {"key": key, "since": 1, "outcome": 7},
        ]
        for record in records:
            self.page.evaluate(OVERWRITE, record)
            self.page.reload()
            self.check(self.page, "Check your account", charged=0)
            expect(self.page.locator("#pay")).to_be_disabled()
        self.page.once("dialog", lambda dialog: dialog.accept())
        start_again(self.page)
        pay(self.page)
        self.check_paid(self.page)


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
    expect.set_options(timeout=30_000)
    unittest.main(argv=[sys.argv[0], *sys.argv[3:]])
