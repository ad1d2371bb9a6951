"""A trained checkpoint → a Finch folder in its base model's layout, for transformers and vLLM."""

import shlex
from dataclasses import asdict
from pathlib import Path

from eft.cli import run_stage
from eft.config import Settings, UserPath
from eft.errors import UserError, first_line
from eft.hub import is_hub_id
from eft.llm.vllm import serve_command
from eft.models.checkpoints import Provenance, hash_weights, locate
from eft.pages import render
from eft.paths import PACKAGE
from eft.runs import MANIFEST, open_run, write_text
from eft.terminal import say


class Config(Settings):
    checkpoint: UserPath
    out: UserPath
    base: str | None
    push_to_hub: str | None
    private: bool


def main(config: Config) -> None:
    checkpoint = locate(str(config.checkpoint))
    provenance = Provenance.read(checkpoint)
    if provenance is None:
        raise UserError(f"{checkpoint} is not the model/ folder of an `eft sft` or `eft kto` run")
    base = config.base or provenance.base
    with open_run(config.out, "export", {"base": base}, {"weights": hash_weights(checkpoint)}) as run:
        if not run.finished:
            with run.publishing() as folder:
                write_export(checkpoint, base, provenance, folder)
    say(f"Wrote {provenance.name} to {config.out}. Serve it with:")
    say("  " + shlex.join(serve_command(config.out, provenance.thinking)))
    if config.push_to_hub:
        push(config.out, config.push_to_hub, config.private)


def write_export(checkpoint: Path, base: str, provenance: Provenance, folder: Path) -> None:
    from eft.models import export
    from eft.models.folders import model_folder

    base_folder = model_folder(base)
    export.overlay(checkpoint, base_folder, folder)
    export.copy_description(checkpoint, base_folder, folder)
    export.check(checkpoint, folder)
    provenance.write(folder)
    hub_base = base if is_hub_id(base) else None
    card = PACKAGE / "models" / "model_card.md.jinja"
    text = render(card, **asdict(provenance), hub_base=hub_base, base_name=hub_base or Path(base).name)
    write_text(folder / "README.md", text)


def push(folder: Path, repo: str, private: bool) -> None:
    from huggingface_hub import HfApi

    try:
        hub = HfApi()
        url = hub.create_repo(repo, private=private, exist_ok=True)
        if private and not hub.repo_info(url.repo_id).private:  # creating it leaves one that exists as it is
            raise ValueError("it exists and is public; set private=false to publish there")
        hub.upload_folder(repo_id=url.repo_id, folder_path=folder, ignore_patterns=[".*", MANIFEST])
    except Exception as error:  # the hub's client raises its own errors, httpx's and OSError
        raise UserError(f"could not push to {repo} ({first_line(error)}); {folder} is whole") from None
    say(f"Pushed to {url}")


if __name__ == "__main__":
    run_stage("export", Config, main)
