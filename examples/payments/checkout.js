// One key stands for one intention to pay. It is saved before the first request, and dropped only for a new payment.

/** @typedef {{ key: string, token: string }} Attempt */

/** @param {string} id */
const element = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @returns {Attempt | null} */
const savedAttempt = () => JSON.parse(sessionStorage.getItem("attempt") || "null");

/**
 * @param {string} text
 * @param {"" | "paid" | "refused"} look
 */
function show(text, look = "") {
  Object.assign(element("status"), { textContent: text, className: look });
}

/**
 * Retries for as long as the outcome is open, and gives up with `null`.
 * @param {Attempt} attempt
 * @returns {Promise<{ response: Response, body: { id?: string, detail?: string } } | null>}
 */
async function send({ key, token }) {
  for (const pause of [500, 1000, 2000, 4000]) {
    try {
      const response = await fetch("/payments", {
        method: "POST",
        headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json", "Idempotency-Key": key },
        body: JSON.stringify({ to: "shop", cents: 2500 }),
      });
      if (response.status < 500 && response.status !== 409) return { response, body: await response.json() };
    } catch {
      // The reply was lost, and the payment may have been made all the same.
    }
    show("No answer yet. Retrying…");
    await new Promise((resume) => setTimeout(resume, pause));
  }
  return null;
}

/** @param {Attempt} attempt */
async function pay(attempt) {
  sessionStorage.setItem("attempt", JSON.stringify(attempt));
  element("pay").disabled = element("token").disabled = true;
  element("key").textContent = `Key ${attempt.key}`;
  show("Paying…");

  const answer = await send(attempt);
  if (!answer) {
    element("pay").disabled = false;
    return show("The shop cannot be reached. It is safe to try again.", "refused");
  }
  const { response, body } = answer;
  show(response.ok ? `Paid. Receipt ${body.id}` : `Not paid. ${body.detail}`, response.ok ? "paid" : "refused");
  element("replay").hidden = !response.headers.has("Idempotent-Replayed");
  element("reset").hidden = false;
}

document.forms[0].addEventListener("submit", (event) => {
  event.preventDefault();
  pay(savedAttempt() || { key: crypto.randomUUID(), token: element("token").value });
});

element("reset").addEventListener("click", () => {
  sessionStorage.removeItem("attempt");
  location.reload();
});

// After a reload, the same key asks what became of the payment.
const unfinished = savedAttempt();
if (unfinished) pay(unfinished);
