import asyncio
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer, GenerationConfig

from eft.cli.compose import load_config
from eft.config import Lora, SearchConfig
from eft.data.prepared import Prepared
from eft.errors import UserError
from eft.llm.local import LocalMutator
from eft.llm.mutator import Request
from eft.models.chat import load_tokenizer
from eft.models.export import overlay
from eft.models.loading import add_adapter, load_model
from eft.models.weights import tiny_folder
from eft.training.samples import load_samples
from tests.helpers import contents, entry, free_port, lines, read, run, wait_for, write_lines
from tests.training_helpers import steps_of, tied_model, tiny, weights

IDS = torch.arange(10, 90)[None]


def replies(folder, requests, *overrides):
    async def ask():
        sandbox = SimpleNamespace(running=Counter(), generating=lambda on_cpu: nullcontext())
        mutator = LocalMutator(load_config("eval", SearchConfig, overrides), str(folder), sandbox)
        return await asyncio.gather(*map(mutator.reply, requests))

    return asyncio.run(ask())


def export(checkpoint, out, *overrides):
    run("export", f"checkpoint={checkpoint / 'model'}", f"out={out}", *overrides)
    return out


@pytest.fixture(scope="module")
def trained(small_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    run("sft", *tiny(small_data, folder / "sft"))
    export(folder / "sft", folder / "finch")
    return folder


def test_the_export_has_the_bases_layout_and_the_trained_weights(trained):
    base, finch = tiny_folder(), trained / "finch"
    assert (finch / "config.json").read_bytes() == (base / "config.json").read_bytes()
    before, after = (load_file(folder / "model.safetensors") for folder in (base, finch))
    assert {name: (t.shape, t.dtype) for name, t in after.items()} == {
        name: (t.shape, t.dtype) for name, t in before.items()
    }
    kept = {name for name in before if torch.equal(before[name], after[name])}
    assert kept == {name for name in before if name.startswith(("mtp.", "model.visual."))}
    assert "mtp.fc.weight" in kept
    expected = load_model(trained / "sft/model", torch.float32)(IDS).logits
    for kind in (AutoModelForCausalLM, AutoModelForImageTextToText):
        torch.testing.assert_close(kind.from_pretrained(finch)(IDS).logits, expected)
    assert "- task_b" in (finch / "README.md").read_text()


def test_the_export_prompts_as_training_did_and_stops_on_the_trained_token(trained, small_data):
    tokenizer, data = AutoTokenizer.from_pretrained(trained / "finch"), Prepared.open(small_data)
    samples = load_samples(data, "sft", "train", load_tokenizer(tiny_folder()), 9999)
    number, row = next((n, row) for n, row in enumerate(next(data.rows("sft", "train"))) if row["task"] == "task_b")
    tokens, start = samples.tokens((number, number)).tolist(), samples.prompt_length((number, number))
    assert tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)["input_ids"] == tokens[:start]
    end_of_turn, end_of_text = tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
    assert end_of_turn in tokens[start:]
    assert GenerationConfig.from_pretrained(trained / "finch").eos_token_id == [end_of_turn, end_of_text]


def test_a_tied_sharded_bf16_base_whose_pad_is_its_end_token_learns_to_stop(tmp_path):
    tied_model(tmp_path / "base", torch.bfloat16, max_shard_size="100KB")
    trace = write_lines(tmp_path / "task/evolution_trace.jsonl", [entry(0, llm_response="return value")])
    run("prepare", f"sources={trace}", f"out={tmp_path / 'data'}")
    run(
        "sft",
        *tiny(
            tmp_path / "data",
            tmp_path / "sft",
            f"model.path={tmp_path / 'base'}",
            "trainer.learning_rate=0.03",
            steps=80,
        ),
    )
    finch = export(tmp_path / "sft", tmp_path / "finch")
    assert len(list(finch.glob("*.safetensors"))) > 1
    assert {tensor.dtype for tensor in weights(finch).values()} == {torch.bfloat16}
    (reply,) = replies(finch, [Request("Improve it.", "Attempt 0", 0, False)], "temperature=0", "max_new_tokens=20")
    assert (reply.content, reply.finish_reason) == ("return value", "stop")


@pytest.mark.parametrize("first_stage", ["peft=lora", "peft=null"])
def test_lora_trains_in_both_stages_and_export_merges_it(small_data, tmp_path, first_stage):
    run("sft", *tiny(small_data, tmp_path / "sft", first_stage, "recompute=all"))
    run("kto", *tiny(small_data, tmp_path / "kto", "peft=lora", f"sft_out={tmp_path / 'sft'}"))
    assert steps_of(tmp_path / "kto")[0]["loss"] == pytest.approx(0.5)
    assert all("lora_" in name for name in weights(tmp_path / "kto/model"))
    finch = export(tmp_path / "kto", tmp_path / "finch")
    merged, adapted, before = (
        load_model(folder, torch.float32)(IDS).logits
        for folder in (finch, tmp_path / "kto/model", tmp_path / "sft/model")
    )
    torch.testing.assert_close(merged, adapted)
    assert not torch.allclose(merged, before, atol=1e-3)


def test_a_base_that_does_not_fit_is_refused_and_nothing_is_written(trained, tmp_path):
    base = shutil.copytree(tiny_folder(), tmp_path / "base")
    tensors = load_file(base / "model.safetensors")
    del tensors["lm_head.weight"]
    save_file(tensors, base / "model.safetensors")
    with pytest.raises(UserError, match=r"no tensor lm_head\.weight"):
        export(trained / "sft", tmp_path / "out", f"base={base}")
    with (
        mock.patch("eft.models.export._Tensors.get", return_value=None),
        pytest.raises(UserError, match="does not compute"),
    ):
        export(trained / "sft", tmp_path / "out")
    assert set(contents(tmp_path / "out")) <= {".lock"}


def test_pushing_happens_only_when_asked_and_is_private(trained):
    with mock.patch("huggingface_hub.HfApi", autospec=True) as hub:
        export(trained / "sft", trained / "finch")
        assert not hub.called
        export(trained / "sft", trained / "finch", "push_to_hub=me/finch")
    hub.return_value.create_repo.assert_called_once_with("me/finch", private=True, exist_ok=True)
    assert hub.return_value.upload_folder.call_args.kwargs["folder_path"] == trained / "finch"
    with mock.patch("huggingface_hub.HfApi", autospec=True) as hub, pytest.raises(UserError, match="is public"):
        hub.return_value.repo_info.return_value.private = False
        export(trained / "sft", trained / "finch", "push_to_hub=me/finch")
    assert not hub.return_value.upload_folder.called


def test_held_out_tasks_in_the_data_are_named_by_the_checkpoint_and_every_report(tmp_path):
    trace = write_lines(tmp_path / "renamed/evolution_trace.jsonl", [entry(0, user="def compute_model_placement():")])
    run("prepare", f"sources={trace}", "allow_held_out=true", f"out={tmp_path / 'data'}")
    run("sft", *tiny(tmp_path / "data", tmp_path / "sft", steps=1))
    finch = export(tmp_path / "sft", tmp_path / "finch")
    assert "Trained on held-out tasks: prism" in (finch / "README.md").read_text()
    run(
        "eval",
        f"model.path={finch}",
        "tasks=prism",
        "start=short",
        "seeds=1",
        "iterations=1",
        "max_new_tokens=1",
        f"out={tmp_path / 'eval'}",
    )
    run("report", f"runs={tmp_path / 'eval'}", f"out={tmp_path / 'report'}")
    assert read(tmp_path / "report/report.json")["tasks"]["prism"]["runs"]["eval"]["seen_in_training"]
    assert all("trained on prism" in (tmp_path / "report" / name).read_text() for name in ("index.html", "report.md"))


def test_a_reply_depends_on_its_seed_and_not_on_its_batch(monkeypatch):
    monkeypatch.setattr("eft.models.hardware.has_fast_bf16", lambda: False)
    sampling = ["temperature=0.05", "max_new_tokens=12", "thinking=false"]
    requests = [Request("S", "word " * length, seed, False) for length, seed in ((3, 1), (3, 2), (90, 3))]
    together = replies(tiny_folder(), requests, *sampling)
    assert together == [replies(tiny_folder(), [request], *sampling)[0] for request in requests]
    assert together[0].content != together[1].content


@pytest.mark.long
def test_the_http_client_works_against_transformers_serve(trained, tmp_path):
    port, model = free_port(), trained / "sft/model"  # text only: the vision side would need torchvision
    serve = [Path(sys.executable).with_name("transformers"), "serve", model, "--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen([*serve, "--device", "cpu"])

    def healthy():
        assert server.poll() is None
        try:
            HTTPConnection("127.0.0.1", port).connect()
        except OSError:
            return False
        return True

    try:
        wait_for(healthy)
        endpoint = [f"endpoint.url=http://127.0.0.1:{port}/v1", f"endpoint.model={model}"]
        run(
            "eval",
            *endpoint,
            "tasks=tammes_14",
            "search=short",
            "seeds=1",
            "iterations=2",
            "max_new_tokens=6",
            f"out={tmp_path}",
        )
    finally:
        server.kill()
        server.wait()
    served = [row["reply"] for row in lines(tmp_path / "tammes_14/seed-0/transitions.jsonl")]
    assert [(reply["finish_reason"], reply["completion_tokens"]) for reply in served] == [("length", 6)] * 2
    assert read(tmp_path / "results.json")["model"]["name"] == "Finch-tiny"


def test_a_periodic_checkpoint_exports_and_keeps_only_its_weights_after_the_run(small_data, tmp_path):
    run("sft", *tiny(small_data, tmp_path / "sft", "trainer.save_steps=2"))
    run("export", f"checkpoint={tmp_path / 'sft/checkpoint-2'}", f"out={tmp_path / 'finch'}")
    (stage,) = read(tmp_path / "finch/eft.json")["stages"]
    assert (stage["steps"], stage["samples"] < 11) == (2, True)
    assert not (tmp_path / "sft/checkpoint-2/optimizer.pt").exists()


def test_a_run_whose_checkpoints_would_fill_the_disk_is_refused_before_it_trains(small_data, tmp_path, monkeypatch):
    size = (tiny_folder() / "model.safetensors").stat().st_size
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5 * size))
    with pytest.raises(UserError, match="its checkpoints and model need"):
        run("sft", *tiny(small_data, tmp_path, "trainer.save_steps=1"))
    assert not (tmp_path / "metrics.jsonl").exists()
    run("sft", *tiny(small_data, tmp_path, "trainer.save_steps=2"))


def test_an_adapter_is_merged_before_the_weights_are_rounded(tmp_path):
    base = tied_model(tmp_path / "base", torch.bfloat16)
    tuned = tied_model(tmp_path / "tuned")
    model = add_adapter(load_model(tuned, torch.float32), Lora(rank=2, alpha=2))
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=1e-4)  # a change of far less than a step of bf16
    model.save_pretrained(tmp_path / "adapter")
    (tmp_path / "out").mkdir()
    overlay([tuned, tmp_path / "adapter"], base, tmp_path / "out")
    name = "model.layers.0.mlp.up_proj.weight"
    expected = model.merge_and_unload().state_dict()[name].bfloat16()
    assert torch.equal(weights(tmp_path / "out")[name], expected)
    assert (expected != weights(base)[name]).float().mean() > 0.05


def test_a_small_change_to_bf16_weights_survives_the_merge_and_loading_gives_what_export_does(tmp_path):
    base = tied_model(tmp_path / "base", torch.bfloat16)
    model = add_adapter(load_model(base, torch.float32), Lora(rank=2, alpha=2))
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=3e-5)
    model.save_pretrained(tmp_path / "adapter")
    (tmp_path / "out").mkdir()
    overlay([base, tmp_path / "adapter"], base, tmp_path / "out")
    exported = weights(tmp_path / "out")

    def change(tensors):
        return torch.cat([(tensors[name].float() - old).flatten() for name, old in weights(base).items()])

    exact = model.merge_and_unload().state_dict()
    nearest = {name: tensor.bfloat16() for name, tensor in exact.items()}
    kept = [(change(each) @ change(exact) / change(exact).square().sum()).item() for each in (exported, nearest)]
    assert kept[0] == pytest.approx(1, abs=0.2)
    assert kept[1] < 0.4
    loaded = load_model(tmp_path / "adapter", torch.bfloat16).state_dict()
    assert all(torch.equal(loaded[name], tensor) for name, tensor in exported.items())


def test_an_adapter_on_a_tied_head_exports(tmp_path):
    base = tied_model(tmp_path / "base", max_shard_size="100KB")
    search = ["task=prism", "search=short", "steps=1", "parents=1", "rollouts=3", "max_new_tokens=1"]
    run("ttrl", "model=tiny-qwen3.5", f"model.path={base}", *search, f"out={tmp_path / 'rl'}")
    adapter = tmp_path / "rl/prism/seed-0/adapter"
    tensors = load_file(adapter / "adapter_model.safetensors")
    save_file(
        {name: torch.randn_like(each) / 10 for name, each in tensors.items()}, adapter / "adapter_model.safetensors"
    )
    run("export", f"checkpoint={adapter}", f"out={tmp_path / 'finch'}")
    adapted = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "finch")
    torch.testing.assert_close(exported(IDS).logits, adapted(IDS).logits, atol=1e-4, rtol=0)
