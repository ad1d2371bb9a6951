"""The part of vLLM that `eft ttrl` uses, over a real model: completions of token ids, and adapters loaded by path.

Like vLLM on Qwen3.5, it loads tensors whose names match no layer without a word. With $FORGETFUL it matches none
but the head's. It applies the head's only with --enable-lora-embedding-modules.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText

model = AutoModelForImageTextToText.from_pretrained(sys.argv[2]).requires_grad_(False)
adapters = {"eft": {}}


def load(folder):
    config, tensors = (
        json.loads((folder / "adapter_config.json").read_text()),
        load_file(folder / "adapter_model.safetensors"),
    )
    changed = {}
    for name, weight in model.named_parameters():
        key = f"base_model.model.{name.removesuffix('weight')}lora_%s.weight"
        applies = "--enable-lora-embedding-modules" in sys.argv if "lm_head" in name else "FORGETFUL" not in os.environ
        if key % "A" in tensors and applies:
            changed[name] = weight + config["lora_alpha"] / config["r"] * tensors[key % "B"] @ tensors[key % "A"]
    return changed


def complete(body):
    stream, tokens, log_probs = torch.Generator().manual_seed(body["seed"]), [], []
    while len(tokens) < body["max_tokens"] and not set(tokens) & set(body["stop_token_ids"]):
        ids = torch.tensor([body["prompt"] + tokens])
        output = torch.func.functional_call(model, adapters[body["model"]], (ids,), {"logits_to_keep": 1})
        chances = (output.logits[0, -1] / body["temperature"]).softmax(-1)
        tokens.append(torch.multinomial(chances, 1, generator=stream).item())
        log_probs.append(chances[tokens[-1]].log().item())
    return {"choices": [{"token_ids": tokens, "logprobs": {"token_logprobs": log_probs}}]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self, answer=None):
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def do_POST(self):
        body, answer = json.loads(self.rfile.read(int(self.headers["content-length"]))), None
        if self.path == "/v1/completions":
            answer = complete(body)
        elif self.path == "/v1/load_lora_adapter":
            assert "--enable-lora" in sys.argv and os.environ["VLLM_ALLOW_RUNTIME_LORA_UPDATING"]
            adapters[body["lora_name"]] = load(Path(body["lora_path"]))
        else:
            del adapters[body["lora_name"]]
        self.do_GET(answer)


HTTPServer.request_queue_size = 64
HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Handler).serve_forever()
