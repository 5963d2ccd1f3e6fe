"""Makes one payment with a vendor's own client, and prints its id: clients.py CLIENT URL."""

import sys

client, url = sys.argv[1:]
if client == "stripe":
    import stripe

    api = stripe.StripeClient("sk_test_local", base_addresses={"api": url}, max_network_retries=2)
    print(api.v1.payment_intents.create({"amount": 500, "currency": "usd"}).id)
elif client == "stripe-mismatch":
    import stripe

    api = stripe.StripeClient("sk_test_local", base_addresses={"api": url})
    api.v1.payment_intents.create({"amount": 500, "currency": "usd"}, {"idempotency_key": "k"})
    try:
        api.v1.payment_intents.create({"amount": 900, "currency": "usd"}, {"idempotency_key": "k"})
    except stripe.StripeError as error:
        print(type(error).__name__)
else:
    from modern_treasury import ModernTreasury

    orders = ModernTreasury(api_key="local", organization_id="local", base_url=url).payment_orders
    print(orders.create(amount=500, direction="credit", originating_account_id="a", type="ach").id)
