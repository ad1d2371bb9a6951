"""KTO's reference log-probabilities, computed by the policy itself before its first update."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from eft.errors import UserError
from eft.identity import digest
from eft.machine import cache_dir
from eft.models import hardware
from eft.runs import append_line, read_json, recover_lines, write_json
from eft.terminal import progress
from eft.training.micro_steps import MicroSteps
from eft.training.samples import Pair, Samples


def reference_log_probs(
    micro_steps: MicroSteps, groups: Sequence[tuple[Samples, list[Pair]]], untrained: bool
) -> dict[str, dict[Pair, float]]:
    """Each pair's log-probability under the starting weights, by `Samples.key` and pair.

    A group is scored in the micro-batches that training will use, so that the two round alike. The values are cached
    under a hash of the weights. They are also saved in the run's folder: after a resume the weights have changed, so
    they cannot be recomputed.
    """
    plan = micro_steps.plan
    placement = micro_steps.plan.placement
    arithmetic = (
        placement.bf16,
        str(placement.dtype),
        hardware.device().type,
        placement.ranks,
        placement.micro_batch_tokens,
        plan.config.fp8,
        placement.fused,
    )
    key = digest(plan.weights_hash, arithmetic, [(samples.key, pairs) for samples, pairs in groups])
    shared = cache_dir("reference") / f"{key}.json"
    own = plan.config.out / "reference.json"
    so_far = plan.config.out / f".reference-{key}.jsonl"
    source = shared if untrained else own
    if not hardware.over_ranks([float(not source.exists())])[0]:
        rows = read_json(source)
    elif untrained:
        rows = _compute(micro_steps, groups, so_far)
    else:
        raise UserError(f"{own} is missing, so this run cannot resume; start again in another out=")
    if hardware.rank() == 0 and untrained:
        write_json(shared, rows)
        write_json(own, rows)
        so_far.unlink(missing_ok=True)
    return {name: {(prompt, reply): value for prompt, reply, value in values} for name, values in rows.items()}


def _compute(
    micro_steps: MicroSteps, groups: Sequence[tuple[Samples, list[Pair]]], so_far: Path
) -> dict[str, list[tuple[int, int, float]]]:
    """The pass can take hours, so each group's values go to `so_far`, and a later command goes on from there."""
    is_first_rank = hardware.rank() == 0
    saved = recover_lines(so_far) if is_first_rank else []
    (saved_groups,) = hardware.over_ranks([float(len(saved))])
    known: dict[str, dict[Pair, float]] = defaultdict(dict)
    micro_steps.engine.eval()
    with progress("Reference", sum(len(pairs) for _, pairs in groups)) as advance:
        for number, (samples, pairs) in enumerate(groups):
            new = [pair for pair in pairs if pair not in known[samples.key]]
            if number < saved_groups:
                log_probs = hardware.over_ranks(saved[number] if is_first_rank else [0.0] * len(new)) if new else []
            else:
                log_probs = micro_steps.log_probs(samples, new) if new else []
                if is_first_rank:
                    append_line(so_far, json.dumps(log_probs))
            known[samples.key].update(zip(new, log_probs, strict=True))
            advance(len(pairs))
    return {name: [(*pair, value) for pair, value in values.items()] for name, values in known.items()}
