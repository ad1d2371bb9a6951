"""A trained checkpoint → a Finch folder in its base model's layout, for transformers and vLLM."""

import shlex
from dataclasses import asdict, replace
from pathlib import Path

from eft.cli import run_stage
from eft.config import Settings, UserPath
from eft.errors import UserError, first_line
from eft.identity import Identity
from eft.llm.vllm import serve_command
from eft.machine import PACKAGE
from eft.models.checkpoints import PROVENANCE, TINY, Link, Provenance, hash_in_format_1, hash_model, locate, model_parts
from eft.models.hub import is_hub_id
from eft.pages import render
from eft.runs import MANIFEST, Upcoming, is_finished, open_run, write_text
from eft.terminal import say


class Config(Settings):
    checkpoint: UserPath
    out: UserPath
    base: str | None
    push_to_hub: str | None
    private: bool


def main(config: Config) -> None:
    checkpoint = locate(str(config.checkpoint))
    provenance = read_provenance(checkpoint)
    with open_run(config.out, identify(config)) as run:
        if not run.finished:
            with run.publishing() as folder:
                write_export(config, checkpoint, provenance, folder)
    say(f"Wrote {provenance.name} to {config.out}. Serve it with:")
    say("  " + shlex.join(serve_command(config.out, provenance.thinking)))
    say(f"To evaluate its base on equal terms, add: thinking_like={shlex.quote(str(config.out))}")
    if config.push_to_hub:
        push(config.out, config.push_to_hub, config.private)


def check(config: Config, upcoming: Upcoming) -> bool:
    if upcoming.includes(config.checkpoint):
        is_finished(config.out, Identity.of("export", config, {}))
        return False
    return is_finished(config.out, identify(config)) and not config.push_to_hub


def read_provenance(checkpoint: Path) -> Provenance:
    provenance = Provenance.read(checkpoint)
    if provenance is None:
        raise UserError(f"{checkpoint} has no {PROVENANCE}; name the model/ or a checkpoint-N/ of a run of eft's")
    return provenance


def find_base(config: Config, checkpoint: Path, provenance: Provenance) -> str:
    """The weights whose layout the export gets: the user's choice, or the very ones that training started from."""
    link = provenance.links.get("base")
    if config.base or link is None:
        return config.base or provenance.base
    place = link.follow(checkpoint)
    if place is None:
        raise UserError(f"the base of {checkpoint} was {link.path}, which has moved or changed; name it with base=")
    return place


def identify(config: Config) -> Identity:
    checkpoint = locate(str(config.checkpoint))
    inputs = {"weights": hash_model(checkpoint, config.base)}
    base = find_base(config, checkpoint, read_provenance(checkpoint))
    inputs["base"] = base if base == TINY else hash_model(locate(base))
    return Identity.of("export", config, inputs, lambda: {"weights": hash_in_format_1(str(checkpoint), config.base)})


def write_export(config: Config, checkpoint: Path, provenance: Provenance, folder: Path) -> None:
    from eft.models import export
    from eft.models.weights import model_folder

    base = find_base(config, checkpoint, provenance)
    base_folder = model_folder(base)
    export.overlay(model_parts(checkpoint, config.base), base_folder, folder)
    export.copy_description(checkpoint, base_folder, folder)
    export.check(checkpoint, folder, config.base)
    replace(provenance, links={"base": Link.to(base, base_folder)}).write(folder, final_place=config.out)
    hub_base = base if is_hub_id(base) else None
    card = PACKAGE / "models" / "model_card.md.jinja"
    names = {"hub_base": hub_base, "base_name": hub_base or Path(base).name}
    text = render(card, **asdict(provenance), **names, choices=provenance.choices_as_text())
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
