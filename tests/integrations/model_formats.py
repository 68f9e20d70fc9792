"""The three APIs of the scripted server. Each reads a request as Chat Completions, and writes an answer its own way."""

import json
from dataclasses import dataclass


def tool_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def add_to_assistant(messages, text="", call=None):
    if messages[-1:] == [] or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": "", "tool_calls": []})
    messages[-1]["content"] += text
    messages[-1]["tool_calls"] += [call] if call else []


@dataclass
class Answer:
    """`events` gives those of a stream up to the end of the text, and those that follow."""

    body: dict
    id: str
    text: str
    calls: list
    tokens: int

    @property
    def pieces(self):
        size = 4 if len(self.text) < 200 else 200
        return [self.text[at : at + size] for at in range(0, len(self.text), size)]

    @staticmethod
    def frame(event):
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"


class Chat(Answer):
    @staticmethod
    def as_chat(body):
        return body

    @staticmethod
    def frame(event):
        return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n"

    def whole(self):
        calls = {"tool_calls": [tool_call(*one) for one in self.calls]} if self.calls else {}
        message = {"role": "assistant", "content": self.text or None} | calls
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        usage = {"prompt_tokens": self.tokens - 1, "completion_tokens": 1, "total_tokens": self.tokens}
        head = {"id": self.id, "created": 1, "model": self.body["model"], "object": "chat.completion"}
        return head | {"choices": [choice], "usage": usage}

    def events(self):
        whole = self.whole()
        head = whole | {"object": "chat.completion.chunk", "usage": None}

        def chunk(delta, **more):
            return head | {"choices": [{"index": 0, "delta": delta, **more}]}

        rest = [chunk({"tool_calls": [{"index": at, **tool_call(*one)}]}) for at, one in enumerate(self.calls)]
        rest.append(chunk({}, finish_reason=whole["choices"][0]["finish_reason"]))
        if self.body.get("stream_options", {}).get("include_usage"):
            rest.append(head | {"choices": [], "usage": whole["usage"]})
        return [chunk({"role": "assistant"}), *(chunk({"content": one}) for one in self.pieces)], [*rest, "[DONE]"]


class Responses(Answer):
    @staticmethod
    def as_chat(body):
        messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
        for item in body["input"]:
            if item.get("type") == "function_call":
                add_to_assistant(messages, call=tool_call(item["call_id"], item["name"], item["arguments"]))
            elif item.get("type") == "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
            elif "role" in item:
                content = item["content"]
                text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
                if item["role"] == "assistant":
                    add_to_assistant(messages, text)
                else:
                    messages.append({"role": item["role"], "content": text})
        tools = [{"function": tool} for tool in body.get("tools", []) if tool["type"] == "function"]
        return {"model": body["model"], "messages": messages} | ({"tools": tools} if tools else {})

    def whole(self):
        part = {"type": "output_text", "text": self.text, "annotations": []}
        message = {"type": "message", "id": f"msg_{self.id}", "role": "assistant", "content": [part]}
        output = [message] * bool(self.text) + [
            {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name, "arguments": text}
            for call_id, name, text in self.calls
        ]
        usage = {"input_tokens": self.tokens - 1, "output_tokens": 1, "total_tokens": self.tokens}
        usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        head = {"id": self.id, "object": "response", "created_at": 1, "model": self.body["model"], "tools": []}
        head |= {"parallel_tool_calls": True, "tool_choice": "auto", "status": "completed", "usage": usage}
        return head | {"output": [item | {"status": "completed"} for item in output]}

    def events(self):
        whole = self.whole()
        begun = whole | {"status": "in_progress", "output": [], "usage": None}
        first, rest = [{"type": "response.created", "response": begun}], []
        for at, item in enumerate(whole["output"]):
            place = {"output_index": at, "item_id": item["id"]}
            if item["type"] == "message":
                first.append({"type": "response.output_item.added", "item": item | {"content": []}, **place})
                delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": [], **place}
                first += [delta | {"delta": one} for one in self.pieces]
            else:
                rest.append({"type": "response.output_item.added", "item": item | {"arguments": ""}, **place})
                rest.append({"type": "response.function_call_arguments.delta", "delta": item["arguments"], **place})
            rest.append({"type": "response.output_item.done", "item": item, **place})
        rest.append({"type": "response.completed", "response": whole})
        for number, event in enumerate([*first, *rest]):
            event["sequence_number"] = number
        return first, rest


class Messages(Answer):
    """Claude Code calls a tool of an MCP server `mcp__server__tool`. A script says only `tool`."""

    @staticmethod
    def as_chat(body):
        messages = [{"role": "system", "content": body["system"]}] if body.get("system") else []
        for message in body["messages"]:
            content = message["content"]
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                if block["type"] == "tool_use":
                    add_to_assistant(messages, call=tool_call(block["id"], block["name"], json.dumps(block["input"])))
                elif block["type"] == "tool_result":
                    messages.append({"role": "tool", "tool_call_id": block["tool_use_id"], "content": block["content"]})
                elif message["role"] == "assistant":
                    add_to_assistant(messages, block.get("text", ""))
                else:
                    messages.append({"role": message["role"], "content": block.get("text", "")})
        tools = [
            {"function": {"name": tool["name"].rpartition("__")[2], "parameters": tool["input_schema"]}}
            for tool in body.get("tools", [])
        ]
        return {"model": body["model"], "messages": messages} | ({"tools": tools} if tools else {})

    def whole(self):
        names = {tool["name"].rpartition("__")[2]: tool["name"] for tool in self.body.get("tools", [])}
        content = [{"type": "text", "text": self.text}] * bool(self.text) + [
            {"type": "tool_use", "id": call_id, "name": names.get(name, name), "input": json.loads(text)}
            for call_id, name, text in self.calls
        ]
        head = {"id": self.id, "type": "message", "role": "assistant", "model": self.body["model"]}
        usage = {"input_tokens": self.tokens - 1, "output_tokens": 1}
        return head | {"content": content, "stop_reason": "tool_use" if self.calls else "end_turn", "usage": usage}

    def events(self):
        whole = self.whole()
        begun = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 0}}
        first, rest = [{"type": "message_start", "message": begun}], []
        for at, block in enumerate(whole["content"]):
            start, delta = {"type": "content_block_start", "index": at}, {"type": "content_block_delta", "index": at}
            if block["type"] == "text":
                first.append(start | {"content_block": block | {"text": ""}})
                first += [delta | {"delta": {"type": "text_delta", "text": one}} for one in self.pieces]
            else:
                rest.append(start | {"content_block": block | {"input": {}}})
                rest.append(delta | {"delta": {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}})
            rest.append({"type": "content_block_stop", "index": at})
        ending = {"delta": {"stop_reason": whole["stop_reason"]}, "usage": {"output_tokens": 1}}
        return first, [*rest, {"type": "message_delta", **ending}, {"type": "message_stop"}]


FORMATS = {"/v1/chat/completions": Chat, "/v1/responses": Responses, "/v1/messages": Messages}
