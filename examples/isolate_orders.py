"""Tries a rule that a model wrote on each order, in an isolate of its own, over one connection.

sudo fumehood serve &
FUMEHOOD_API_KEY=$(sudo fumehood key create --agent demo) python3 examples/isolate_orders.py
"""

import csv
import http.client
import json
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

ORDERS = Path(__file__).with_name("demo") / "orders.csv"
RULE = "Number(inputs.quantity) >= 5 ? 'bulk' : 'single'"


def main() -> None:
    connection = http.client.HTTPConnection(urlsplit(os.environ.get("FUMEHOOD_URL", "http://127.0.0.1:7380")).netloc)
    headers = {"Authorization": f"Bearer {os.environ['FUMEHOOD_API_KEY']}"}

    for order in csv.DictReader(ORDERS.read_text().splitlines()):
        call = {"tier": "isolate", "language": "js", "code": RULE, "inputs": order, "timeout": 5}
        connection.request("POST", "/v1/run", json.dumps(call).encode(), headers)
        answer = json.load(connection.getresponse())
        if answer.get("exit_code") != 0:
            sys.exit(json.dumps(answer))
        print(f"{order['quantity']:>3} {answer['result']}")


if __name__ == "__main__":
    main()
