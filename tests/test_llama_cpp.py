"""An export of a real model, converted to GGUF and served by the real llama.cpp."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from eft.errors import UserError
from eft.sandbox.supervised import supervised
from tests.helpers import free_port, lines, own_task, read, run, wait_for

CONVERTER = Path(os.environ.get("LLAMA_CPP_SOURCE", "/absent")) / "convert_hf_to_gguf.py"
pytestmark = pytest.mark.skipif(
    not (shutil.which("llama-server") and CONVERTER.exists()), reason="llama.cpp or its converter is not installed"
)


@contextmanager
def serving(gguf, port):
    def is_ready():
        assert process.poll() is None, gguf.with_suffix(".log").read_text()
        with suppress(OSError):
            return build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/health").status == 200

    command = f"llama-server --host 127.0.0.1 --port {port} --offline --ctx-size 512 --parallel 1 --threads 1"
    with supervised([*command.split(), "--model", str(gguf)], gguf.with_suffix(".log"), os.environ) as process:
        wait_for(is_ready)
        yield [f"endpoint.url=http://127.0.0.1:{port}/v1", "endpoint.model=finch"]


def test_an_export_is_served_with_a_context_too_small_for_some_prompts(small_data, tmp_path):
    tuning = ["model=smollm2-135m", "peft=lora", f"data={small_data}", "batch_size=1", "trainer.max_steps=1"]
    run("sft", *tuning, f"out={tmp_path / 'sft'}")
    run("export", f"checkpoint={tmp_path / 'sft/model'}", f"out={tmp_path / 'finch'}")
    for precision in ("f16", "q8_0"):
        options = ["--outtype", precision, "--outfile", tmp_path / f"{precision}.gguf"]
        subprocess.run([sys.executable, CONVERTER, tmp_path / "finch", *options], check=True, capture_output=True)

    program = "def run():\n    return 1"
    brief = own_task(tmp_path / "brief", program)
    wordy = own_task(tmp_path / "wordy", program, statement="Go as high as you can. " * 100)
    search = [f"tasks=[{brief},{wordy}]", "search=short", "seeds=1", "iterations=2", "max_new_tokens=8"]
    port = free_port()
    with serving(tmp_path / "f16.gguf", port) as endpoint:
        run("eval", *endpoint, *search, f"out={tmp_path / 'served'}")
    run("eval", f"model.path={tmp_path / 'finch'}", *search, f"out={tmp_path / 'local'}")

    def replies(run_name, task):
        return [row["reply"] for row in lines(tmp_path / run_name / task / "seed-0/transitions.jsonl")]

    # The server's template and tokenizer make the prompt that transformers makes.
    assert replies("served", "brief")[0]["prompt_tokens"] == replies("local", "brief")[0]["prompt_tokens"]
    assert [reply["completion_tokens"] > 0 for reply in replies("served", "brief")] == [True, True]
    assert ["exceeds the available context" in reply["content"] for reply in replies("served", "wordy")] == [True, True]

    # The context is all that differs from generating in this process, and it cost the server attempts.
    run("report", f"runs=[{tmp_path / 'local'},{tmp_path / 'served'}]", f"out={tmp_path / 'report'}")
    (comparison,) = read(tmp_path / "report/report.json")["comparisons"]
    assert comparison["distinguishable"] is None
    assert "context" in str(comparison["differences"]) and len(comparison["differences"]) == 1

    # Other weights under the same name cannot finish the search.
    manifest = tmp_path / "served/run.json"
    manifest.write_text(manifest.read_text().replace('"finished": true', '"finished": false'))
    with serving(tmp_path / "q8_0.gguf", port) as endpoint, pytest.raises(UserError, match="another model"):
        run("eval", *endpoint, *search, f"out={tmp_path / 'served'}")
