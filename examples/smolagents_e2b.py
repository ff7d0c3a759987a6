"""A smolagents agent whose code runs in fumehood, through smolagents' own E2B executor.

    sudo fumehood setup code-interpreter
    pip install 'smolagents[e2b]'
    eval "$(fumehood env)"
    python3 examples/smolagents_e2b.py

The model is a script, so this needs no provider. Put any other smolagents model in its place.
"""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

smolagents: Any = importlib.import_module("smolagents")  # it ships no type information

ORDERS = Path(__file__).with_name("demo") / "orders.csv"

# Like a real model, it makes a mistake and then mends it. Each step builds on the state of the last.
STEPS = [
    "import io, pandas as pd\norders = pd.read_csv(io.StringIO(orders_csv))\nprint(list(orders))",
    "print(orders['revenue'].sum())",
    "orders['revenue'] = orders.quantity * orders.unit_price\nfinal_answer(round(float(orders.revenue.sum()), 2))",
]


class ScriptedModel(smolagents.Model):  # type: ignore[misc]
    def __init__(self, steps: list[str]) -> None:
        super().__init__(model_id="scripted")
        self.steps = iter(steps)

    def generate(self, messages: object, **options: object) -> Any:
        return smolagents.ChatMessage(role="assistant", content=f"<code>\n{next(self.steps)}\n</code>")


def main() -> None:
    if "E2B_API_URL" not in os.environ:
        sys.exit('this would go to E2B\'s cloud; first run: eval "$(fumehood env)"')
    # The executor runs "pip install" for these. The template has them, so it needs no network.
    with smolagents.CodeAgent(
        tools=[], model=ScriptedModel(STEPS), executor_type="e2b", additional_authorized_imports=["pandas"]
    ) as agent:
        answer = agent.run("What is the total revenue?", additional_args={"orders_csv": ORDERS.read_text()})
    print(f"Total revenue: {answer}")


if __name__ == "__main__":
    main()
