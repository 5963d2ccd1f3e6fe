"""Calls the service on 127.0.0.1 from a page on localhost, and prints what the page can read: cors.py PORT."""

import shutil
import sys

from playwright.sync_api import sync_playwright

SEND = """async ([url, key, cents]) => {
    const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
    const reply = await fetch(url, { method: "POST", headers, body: JSON.stringify({ cents }) }).catch(() => null);
    if (!reply) return "blocked";
    return `${reply.status} ${reply.headers.get("Idempotent-Replayed")} ${reply.headers.get("Retry-After")}`;
}"""
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
]
API = f"http://127.0.0.1:{sys.argv[1]}"

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
    page.goto(f"http://localhost:{sys.argv[1]}/page")
    for route, key, cents in [
        ("/cors/open", "a", 500),
        ("/cors/open", "a", 500),
        ("/cors/open", "a", 900),
        ("/cors/deadline?holds=true", "b", 500),
        ("/open", "c", 500),
    ]:
        print(page.evaluate(SEND, [API + route, key, cents]))
