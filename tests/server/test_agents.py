"""Agent libraries call a tool and get a typed answer, and other programs' requests are replayed.

SmolLM2 is too small to choose well, so each call is required and every answer is short by its schema.
"""

import asyncio
import json
import os
from collections.abc import Iterator
from typing import Any, Literal
from urllib.request import Request, urlopen

import jsonschema
import openai
import pytest
from conftest import KEY, SMOL
from pydantic import BaseModel, Field
from test_client import connect

# Before the libraries are imported, so that none reports to anyone.
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", OTEL_SDK_DISABLED="true")

QUESTION = "What is the weather in Paris?"
City = Literal["Paris", "Rome"]


class Weather(BaseModel):
    """Looks up the weather in a city."""

    city: City


class Report(BaseModel):
    sky: Literal["sunny", "rainy"]
    degrees: int = Field(ge=-50, le=50)


@pytest.fixture
def asked() -> Iterator[list[str]]:
    """The cities that the tool was called with, of which there must be one."""
    cities: list[str] = []
    yield cities
    assert cities in (["Paris"], ["Rome"])


def look_up(asked: list[str], city: str) -> str:
    asked.append(city)
    return "It is sunny, and 21 degrees."


def test_openai_chat_completions(url: str, asked: list[str]) -> None:
    chat, messages = connect(url).chat.completions, [{"role": "user", "content": QUESTION}]
    common = dict(model=SMOL, messages=messages, temperature=0, tools=[openai.pydantic_function_tool(Weather)])
    with chat.stream(**common, tool_choice="required", parallel_tool_calls=False) as stream:
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    whole = chat.parse(**common, tool_choice="required", parallel_tool_calls=False).choices[0]
    assert whole.finish_reason == "tool_calls" and whole.message.tool_calls[0].function.name == call.function.name
    result = look_up(asked, call.function.parsed_arguments.city)
    messages += [whole.message, {"role": "tool", "tool_call_id": whole.message.tool_calls[0].id, "content": result}]
    assert isinstance(
        chat.parse(**common, tool_choice="none", response_format=Report).choices[0].message.parsed, Report
    )


def test_openai_responses(url: str, asked: list[str]) -> None:
    responses, items = connect(url).responses, [{"role": "user", "content": QUESTION}]
    common = dict(model=SMOL, input=items, temperature=0, tools=[openai.pydantic_function_tool(Weather)])
    with responses.stream(**common, tool_choice={"type": "function", "name": "Weather"}) as stream:
        (call,) = stream.get_final_response().output
    result = look_up(asked, call.parsed_arguments.city)
    items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": result}]
    assert isinstance(responses.parse(**common, tool_choice="none", text_format=Report).output_parsed, Report)
    with responses.stream(**common, tool_choice="none", text_format=Report) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Report)


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain(url: str, asked: list[str], use_responses_api: bool) -> None:
    from langchain_core.messages import HumanMessage, ToolMessage
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model=SMOL, base_url=f"{url}/v1", api_key=KEY, temperature=0, use_responses_api=use_responses_api
    )
    question = HumanMessage(QUESTION)
    first, *rest = model.bind_tools([Weather], tool_choice="Weather").stream([question])
    turn = sum(rest, first)
    (call,) = turn.tool_calls
    result = ToolMessage(look_up(asked, call["args"]["city"]), tool_call_id=call["id"])
    assert isinstance(model.with_structured_output(Report).invoke([question, turn, result]), Report)


@pytest.mark.parametrize("kind", ["OpenAIChatModel", "OpenAIResponsesModel"])
def test_pydantic_ai(url: str, asked: list[str], kind: str) -> None:
    from pydantic_ai import Agent, RunContext, Tool
    from pydantic_ai.models import openai as models
    from pydantic_ai.providers.openai import OpenAIProvider

    def weather(city: City) -> str:
        return look_up(asked, city)

    def settings(context: RunContext) -> dict[str, Any]:
        return {"temperature": 0, "parallel_tool_calls": False} | ({} if asked else {"tool_choice": ["weather"]})

    # The typed answer is a call too, to a tool of the library's.
    once = Tool(weather, prepare=lambda _, tool: None if asked else tool)
    model = getattr(models, kind)(SMOL, provider=OpenAIProvider(base_url=f"{url}/v1", api_key=KEY))
    agent = Agent(model, tools=[once], output_type=Report, model_settings=settings)
    assert isinstance(agent.run_sync(QUESTION).output, Report)


def test_openai_agents(url: str, asked: list[str]) -> None:
    import agents

    @agents.function_tool(is_enabled=lambda *_: not asked)
    def weather(city: City) -> str:
        return look_up(asked, city)

    async def run() -> object:
        model = agents.OpenAIResponsesModel(SMOL, openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY))
        settings = agents.ModelSettings(temperature=0, tool_choice="weather")
        agent = agents.Agent("Forecaster", tools=[weather], model=model, model_settings=settings, output_type=Report)
        result = agents.Runner.run_streamed(agent, QUESTION, run_config=agents.RunConfig(tracing_disabled=True))
        async for _ in result.stream_events():
            pass
        return result.final_output

    assert isinstance(asyncio.run(run()), Report)


def function(name: str, properties: dict[str, Any], **more: object) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, **more}
    return {"type": "function", "function": {"name": name, "description": "Does it.", "parameters": parameters}}


@pytest.mark.parametrize("stream", [False, True])
def test_home_assistant_sets_up_and_turns_on_a_light(url: str, stream: bool) -> None:
    """Its llama.cpp integration."""
    client = connect(url)
    messages = [{"role": "system", "content": "You run a home."}, {"role": "user", "content": "Light the hall."}]
    common = dict(model=client.models.list().data[0].id, messages=messages, stream=stream)
    probe = client.chat.completions.create(**common, tools=[function("test_function", {})], max_tokens=3)
    assert (list(probe)[-1] if stream else probe).choices[0].finish_reason

    kinds = {"type": "array", "items": {"type": "string", "enum": ["light", "switch"]}, "maxItems": 2}
    either = [{"required": ["area"]}, {"required": ["domain"]}]
    tool = function(
        "HassTurnOn", {"area": {"enum": ["hall"]}, "domain": kinds}, anyOf=either, additionalProperties=False
    )
    common |= dict(tools=[tool], max_tokens=100, top_p=1.0, temperature=0.7, user="01JB", seed=1)
    reply = client.chat.completions.create(**common, tool_choice="required", parallel_tool_calls=False)
    parts = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    # It reads the role only from a part without calls, and only the first call of each part.
    assert parts[0].role == "assistant" and not (stream and parts[0].tool_calls)
    calls = [part.tool_calls[0] for part in parts if part.tool_calls]
    arguments = "".join(call.function.arguments for call in calls)
    jsonschema.validate(json.loads(arguments), tool["function"]["parameters"])

    call = {"type": "function", "id": calls[0].id, "function": {"name": "HassTurnOn", "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": call["id"], "content": '{"data": {}, "error": false}'}
    messages += [{"role": "assistant", "content": None, "tool_calls": [call]}, result]
    reply = client.chat.completions.create(**common | {"max_tokens": 5})
    assert (list(reply)[-1] if stream else reply).choices[0].finish_reason


def test_open_webui_chats_with_tools_and_speaks(url: str) -> None:
    def send(path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        return urlopen(Request(url + path, data, {"Authorization": f"Bearer {KEY}"}))

    optional = {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None}
    tools = [
        function("get_current_timestamp", {}),
        function("search_notes", {"query": {"type": "string"}, "count": optional}),
    ]
    settings = {"max_tokens": 8, "min_p": 0.05, "top_k": 40, "repeat_penalty": 1.1, "reasoning_effort": "medium"}
    settings |= {"logit_bias": {"100": -100}, "stop": ["\n\n"], "seed": 1, "keep_alive": "5m"}
    chat = {"model": SMOL, "messages": [{"role": "user", "content": "Hello."}], "stream": True, "tools": tools}
    reply = send("/v1/chat/completions", chat | settings | {"stream_options": {"include_usage": True}})
    assert reply.headers["x-ignored-fields"] == "keep_alive" and reply.read().endswith(b"data: [DONE]\n\n")

    (model,) = json.load(send("/open-webui/audio/models"))["models"]
    voices = {voice["id"]: voice["name"] for voice in json.load(send("/open-webui/audio/voices"))["voices"]}
    speech = send("/open-webui/audio/speech", {"model": model["id"], "voice": next(iter(voices)), "input": "Hello."})
    assert speech.headers["content-type"] == "audio/mpeg" and len(speech.read()) > 1000
