"""Takes an uploaded CSV, gives back a chart and a spreadsheet, and asks before each refund.

pip install anthropic pandas matplotlib openpyxl
python anthropic_agent.py MODEL orders.csv
"""

import asyncio
import sys
from pathlib import Path
from typing import Any

import anthropic
import toolcell

TASK = """The orders are in orders.csv. Chart the sales by month, save them as sales.xlsx,
and refund any order that was charged twice."""


async def refund(order: int, euros: float) -> str:
    """Pays an order back, if the shop's owner agrees."""
    answer = await asyncio.to_thread(input, f"Refund {euros:.2f} EUR for order {order}? [y/N] ")
    if answer.strip().lower() != "y":
        raise toolcell.ToolError("the owner declined")
    return "refunded"


def tool_result(call_id: str, reply: toolcell.Reply) -> dict[str, Any]:
    content: list[Any] = [{"type": "text", "text": reply.text}]
    for image in reply.images:
        source = {"type": "base64", "media_type": image.mime_type, "data": image.base64}
        content.append({"type": "image", "source": source})
    return {
        "type": "tool_result",
        "tool_use_id": call_id,
        "content": content,
        # The API refuses an error result with an image. The text still tells of the error.
        "is_error": reply.is_error and not reply.images,
    }


async def main(model: str, upload: str) -> None:
    client, downloads = anthropic.AsyncAnthropic(), Path("downloads")
    messages: list[Any] = [{"role": "user", "content": TASK}]
    async with toolcell.Runtime(preload=["pandas"]) as runtime:
        # While the owner thinks, the script's clock stands still.
        tool = runtime.code_execution([toolcell.Tool.from_function(refund, waits_on_person=True)])
        tool.workspace.write("orders.csv", Path(upload).read_bytes())
        definitions: list[Any] = [tool.definition]

        async with tool.turn() as turn:
            while True:
                message = await client.messages.create(
                    model=model, max_tokens=4096, tools=definitions, messages=messages
                )
                results = []
                for block in message.content:
                    if block.type == "text":
                        print(block.text)
                    elif block.type == "tool_use":
                        reply = await turn.call(block.input)
                        results.append(tool_result(block.id, reply))
                        for file in reply.files:
                            (downloads / file.path).parent.mkdir(parents=True, exist_ok=True)
                            (downloads / file.path).write_bytes(tool.workspace.read(file.path))
                if not results:
                    break
                messages.append({"role": "assistant", "content": message.content})
                messages.append({"role": "user", "content": results})


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
