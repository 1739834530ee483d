"""Runs the examples with the real libraries, against a scripted model on loopback."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import openpyxl
import pytest
import toolcell


@pytest.fixture
def model():
    class Scripted(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(server.replies.pop(0)).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.requests, url = [], f"http://127.0.0.1:{server.server_port}"
        server.env = {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": url}
        server.env |= {"ANTHROPIC_API_KEY": "decoy", "OPENAI_API_KEY": "decoy"}
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


REPORT = """
import pandas as pd, matplotlib.pyplot as plt
orders = pd.read_csv('orders.csv')
sales = orders.drop_duplicates().groupby('month').euros.sum()
sales.to_excel('sales.xlsx')
sales.plot.bar(); plt.show(); 1 / 0"""
REFUNDS = """
for row in orders[orders.duplicated()].itertuples():
    try: print(row.order, await refund(row.order, row.euros))
    except ToolError as error: print(row.order, error)"""


def test_the_anthropic_example_charts_a_csv_and_asks_before_refunds(python, model, root, tmp_path):
    (tmp_path / "up.csv").write_text("order,month,euros\n1,1,10\n1,1,10\n2,2,5\n2,2,5\n3,2,1\n")
    uses = [
        {"type": "tool_use", "id": f"use{n}", "name": "code_execution", "input": {"code": code}}
        for n, code in enumerate([REPORT, REFUNDS])
    ]
    said = uses, [{"type": "text", "text": "Done."}]
    model.replies = [{"type": "message", "role": "assistant", "content": part} for part in said]
    example = root / "examples/python/anthropic_agent.py"
    output = python(example, "scripted", "up.csv", input="y\nn\n", env=model.env)

    assert output.startswith("Refund 10.00 EUR for order 1?") and output.endswith("Done.\n")
    assert "refund(order: int, euros: float)" in model.requests[0]["tools"][0]["description"]
    report, refunds = model.requests[1]["messages"][2]["content"]
    assert report["content"][1]["source"]["data"].startswith("iVBOR") and not report["is_error"]
    assert refunds["content"][0]["text"] == "1 refunded\n2 the owner declined"
    sheet = openpyxl.load_workbook(tmp_path / "downloads/sales.xlsx").active
    assert list(sheet.values) == [("month", "euros"), (1, 10), (2, 6)]


@pytest.mark.parametrize(
    ("example", "name"), [("openai", "scripted"), ("pydantic_ai", "openai-chat:scripted")]
)
def test_the_other_examples_pass_calls_and_replies_on(python, model, root, example, name):
    def completion(**message):
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}
        return {
            "id": "1",
            "object": "chat.completion",
            "created": 1,
            "model": "m",
            "choices": [choice],
        }

    code = "[n for n in range(1, 250) if await stock(n) == '0']"
    function = {"name": "code_execution", "arguments": json.dumps({"code": code})}
    call = {"id": "use", "type": "function", "function": function}
    model.replies = [completion(tool_calls=[call]), completion(content="Two.")]
    assert python(root / f"examples/python/{example}_agent.py", name, env=model.env) == "Two.\n"
    assert "stock(article: int)" in model.requests[0]["tools"][0]["function"]["description"]
    assert model.requests[1]["messages"][-1]["content"] == "[101, 202]"


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_of_the_docs_print_what_they_say(python, root, page):
    examples = re.findall(r"```python\n(.*?)```", (root / page).read_text(), re.S)
    assert examples
    for code in examples:
        expected = re.findall(r"print\(.*  # (.*)", code)
        assert list(filter(None, python("-c", code).splitlines())) == expected


async def test_the_ways_to_call_a_tool_in_the_docs_all_work(runtime, root):
    def read(path: str, head: int = 0):
        """Reads a file."""
        seen.append((path, head))

    seen = []
    [code] = re.findall(r"```python\n(.*?)```", (root / "docs/scripts.md").read_text(), re.S)
    result = await runtime.runner([toolcell.Tool.from_function(read, name="files--read")]).exec(
        code
    )
    assert seen == [("a.txt", 3)] * 3 + [("a.txt", 0)]
    assert result.stdout.count("Reads a file.") == 2
