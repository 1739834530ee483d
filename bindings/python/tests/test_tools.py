import asyncio
import contextvars
import dataclasses
import datetime
import functools
import threading
from typing import Annotated, Literal

import numpy
import pydantic
import pytest
from toolcell import Media, Tool, ToolError, ToolReply


@dataclasses.dataclass
class Guest:
    name: str


def book(
    day: datetime.date,
    guests: list[Guest],
    room: Annotated[Literal["red", "blue"], pydantic.Field(description="Which room.")] = "red",
):
    """Books a room."""
    return {"weekday": day.isoweekday(), "first": guests[0], "day": day, "big": 7**40}


async def test_a_function_is_described_by_its_signature_and_gets_typed_values(runtime):
    runner = runtime.runner([book])
    assert (await runner.exec("print(book.__doc__)")).stdout == (
        "book(day: str[date], "
        'guests: list[{"name": str}], room: Literal["red", "blue"] = "red")\n\n'
        "Books a room.\n- room: Which room.\n"
    )
    result = await runner.exec("(await book('2030-01-01', [{'name': 'A'}])).json()")
    assert result.value == repr(
        {"weekday": 2, "first": {"name": "A"}, "day": "2030-01-01", "big": 7**40}
    )
    for call, error in ("'soon', []", "valid date"), ("'2030-01-01', 1", "nothing was sent"):
        assert error in (await runner.exec(f"await book({call})")).stderr


async def test_a_tool_with_a_schema_gets_keywords_or_one_dict(runtime):
    async def whole(arguments):
        return arguments

    schema = {"properties": {"from": {}, "n": {}}}
    tools = [
        Tool("a--keys", "", schema, lambda **keywords: keywords),
        Tool("named", "", schema, lambda n: n),
        Tool("whole", "", schema, whole),
        Tool("wrapped", "", schema, lambda **keywords: whole(keywords)),
        functools.partial(whole),
    ]
    with pytest.raises(ValueError, match="two tools are named whole"):
        runtime.runner(tools)
    script = "print(await a__keys(1), await named(n=7**30), await whole(1), await wrapped(1))"
    result = await runtime.runner(tools[:4]).exec(script)
    assert result.stdout == f'{{"from":1}} {7**30} {{"from":1}} {{"from":1}}\n'
    for wrong in "name", lambda only, /: None:
        with pytest.raises(TypeError):
            runtime.runner([wrong])


@pytest.mark.parametrize("is_async", [False, True])
async def test_what_handlers_return_or_raise_reaches_only_their_call(runtime, gif, is_async):
    image = Media("image/gif", gif)
    answers = ["a\ud83d", None, numpy.arange(2), image, ToolReply("t", {"a": 1}), object()]
    answers += [ToolError("no such row"), KeyError("k"), SystemExit(3), asyncio.CancelledError()]

    def answer(n: int):
        if isinstance(answers[n], BaseException):
            raise answers[n]
        return answers[n]

    async def answer_later(n: int):
        return answer(n)

    tool = Tool.from_function(answer_later if is_async else answer, name="answer")
    script = """for n in range(10):
        try: print((r := await answer(n))[:2], r.structured); r.images and display(r)
        except ToolError as error: print(error)"""
    result = await runtime.runner([tool]).exec(script)
    lines = result.stdout.splitlines()
    assert lines[:5] == ["a\ufffd None", "nu None", "[0 None", "[i None", "t {'a': 1}"]
    assert "JSON cannot hold a object" in lines[5] and result.images == [image]
    assert [call.status for call in result.calls[5:7]] == ["unknown", "error"]
    assert lines[6:] == ["no such row", "KeyError: 'k'", "SystemExit: 3", "CancelledError: "]


async def test_handlers_have_the_callers_context_and_sync_ones_overlap_off_the_loop(runtime):
    user, together = contextvars.ContextVar("user"), threading.Barrier(20, timeout=60)
    loop = asyncio.get_running_loop()

    async def on_loop():
        return [user.get(), asyncio.get_running_loop() is loop]

    def on_pool():
        together.wait()
        return user.get()

    runner = runtime.runner([on_loop, on_pool])
    script = """import asyncio
print(await on_loop(), *set(await asyncio.gather(*(on_pool() for _ in range(20)))))"""
    for name in "a", "b":
        user.set(name)
        assert (await runner.exec(script)).stdout == f'["{name}",true] {name}\n'


async def test_what_a_partial_binds_is_hidden_and_fixed(runtime):
    async def query(connection: object, sql: str, key: str, **more: str):
        return [sql, key]

    tool = runtime.code_execution([functools.partial(query, object(), key="secret")])
    assert tool.definition["description"].endswith("\nquery(sql: str)")
    assert (await tool.call({"code": "print(await query('a', key='b'))"})).text == '["a","secret"]'


async def test_mcp_servers_are_tools_beside_functions(runtime, root):
    servers = await runtime.mcp_servers(root / "examples/mcp.json", deny=["list_*"])
    result = await runtime.runner([book, servers]).exec("list(tools), await shop__get_customer(0)")
    assert result.value.startswith("(['book', 'shop--get_customer'], '{\"name\": \"Aberdeen")
    assert not servers.failures
    with pytest.raises(ValueError, match=r"missing\.json"):
        await runtime.mcp_servers("missing.json")
