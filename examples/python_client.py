"""Sums a column in a sandbox that has no network, with the Python client (pip install ./clients/python).

sudo fumehood serve &
export FUMEHOOD_URL=http://127.0.0.1:7380 FUMEHOOD_API_KEY=$(sudo fumehood key create --agent demo)
python3 examples/python_client.py
"""

import asyncio
from pathlib import Path

from fumehood import Sandbox

ORDERS = Path(__file__).with_name("demo") / "orders.csv"
CODE = """
import csv
sum(int(order[inputs["column"]]) for order in csv.DictReader(open("orders.csv")))
"""


async def main() -> None:
    async with await Sandbox.create(egress="deny", files={"orders.csv": ORDERS.read_bytes()}) as sandbox:
        answer = await sandbox.run(CODE, inputs={"column": "quantity"})
        print(f"{answer.result} items, counted behind {sandbox.boundary}")
        await sandbox.exec("head -n 3 orders.csv", on_stdout=lambda text: print(text, end=""))


if __name__ == "__main__":
    asyncio.run(main())
