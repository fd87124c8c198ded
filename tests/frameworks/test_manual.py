"""The examples of docs/reference/frameworks.md, with scripted models."""

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import python
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from tests.support.manual import code_blocks

DEEPAGENTS, INSPECT = code_blocks("docs/reference/frameworks.md", "python")


class ScriptedModel(GenericFakeChatModel):
    heard: list = []  # noqa: RUF012 - It is a field.

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *args, **options):
        self.heard.append(messages[-1].text)
        return super()._generate(messages, *args, **options)


def test_a_deep_agent_writes_a_file_and_runs_it(full_client):
    calls = {
        "write_file": {"file_path": "/workspace/a.py", "content": "import numpy; print(6 * 7)"},
        "execute": {"command": "python3 a.py"},
    }
    turns = [AIMessage("", tool_calls=[{"name": n, "args": calls[n], "id": n}]) for n in calls]
    model = ScriptedModel(messages=iter([*turns, AIMessage("Done.")]))

    exec(DEEPAGENTS, {"model": model})

    assert model.heard[-1].startswith("42\n")


def test_an_inspect_task_uses_its_python_tool(full_client, tmp_path):
    code = "import numpy; print(6 * 7)"
    outputs = [
        ModelOutput.for_tool_call("mockllm/model", "python", {"code": code}),
        ModelOutput.from_content("mockllm/model", "Done."),
    ]
    for output in outputs:  # Otherwise Inspect downloads a tokenizer to count with.
        output.usage = ModelUsage()
    names = {
        "dataset": [Sample(input="Multiply.", target="Done")],
        "solver": [use_tools(python()), generate()],
        "scorer": includes(),
    }
    exec(INSPECT, names)

    model = get_model("mockllm/model", custom_outputs=outputs)
    [log] = inspect_ai.eval(names["task"], model=model, log_dir=str(tmp_path), display="none")

    assert log.status == "success", log.error
    assert [each.text for each in log.samples[0].messages if each.role == "tool"] == ["42\n"]
