"""KTO's reference log-probabilities, computed by the policy itself before its first update."""

from collections import defaultdict
from collections.abc import Sequence

from eft.errors import UserError
from eft.identity import digest
from eft.models import hardware
from eft.paths import cache_dir
from eft.runs import read_json, write_json
from eft.terminal import progress
from eft.training.passes import Passes
from eft.training.samples import Pair, Samples


def reference_log_probs(
    passes: Passes, groups: Sequence[tuple[Samples, list[Pair]]], untrained: bool
) -> dict[str, dict[Pair, float]]:
    """By `Samples.key` and pair. A group is scored in the micro-batches that training will use, so that the
    two round alike.

    The cache's key is made from the bytes of the weights. The run keeps a copy, for once they have moved on.
    """
    job, layout = passes.job, passes.job.layout
    arithmetic = (
        layout.bf16,
        str(layout.dtype),
        hardware.device().type,
        layout.ranks,
        layout.micro_batch_tokens,
        job.config.fp8,
        job.config.compile,
    )
    key = digest(job.weights_hash, arithmetic, [(samples.key, pairs) for samples, pairs in groups])
    shared, own = cache_dir("reference") / f"{key}.json", job.config.out / "reference.json"
    source = shared if untrained else own
    if not hardware.over_ranks([float(not source.exists())])[0]:
        rows = read_json(source)
    elif untrained:
        rows = _compute(passes, groups)
    else:
        raise UserError(f"{own} is missing, so this run cannot resume; start again in another out=")
    if hardware.rank() == 0 and untrained:
        write_json(shared, rows)
        write_json(own, rows)
    return {name: {(prompt, reply): value for prompt, reply, value in values} for name, values in rows.items()}


def _compute(passes: Passes, groups: Sequence[tuple[Samples, list[Pair]]]) -> dict[str, list[tuple[int, int, float]]]:
    known: dict[str, dict[Pair, float]] = defaultdict(dict)
    passes.engine.eval()
    with progress("Reference", sum(len(pairs) for _, pairs in groups)) as advance:
        for samples, pairs in groups:
            if new := [pair for pair in pairs if pair not in known[samples.key]]:
                known[samples.key].update(zip(new, passes.log_probs(samples, new), strict=True))
            advance(len(pairs))
    return {name: [(*pair, value) for pair, value in values.items()] for name, values in known.items()}
