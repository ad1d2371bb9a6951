"""A job as it travels: its program, and apart from that what all jobs of its task have in common."""

import pickle
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import xxhash

from eft.sandbox.job import Access, ForkerSetup, Job

KEPT_BYTES = 256 << 20  # of common parts, by the command and by each node


@dataclass(frozen=True)
class Parcel:
    job: Job  # with the program as its only file, and no arguments or access
    setup: ForkerSetup | None
    task: str  # the hash of `common`
    common: Any  # a pickle of the rest. If that is large, a reference to it in Ray's store, which a node fetches once
    listing: str  # the key of the files that it reads


def split(job: Job) -> tuple[Job, str, bytes]:
    """The job's own part, and the hash and pickle of the common part. Values of the user's variables are in neither."""
    own = {name: text for name, text in job.files.items() if PurePath(name).stem == "program"}
    others = {name: text for name, text in job.files.items() if name not in own}
    variables = {name: value for name, value in job.access.environment.items() if name not in job.access.from_user}
    access = replace(job.access, environment=variables, judge_reads=())
    common = pickle.dumps((others, job.arguments, job.judge, access))
    return replace(job, files=own, arguments=(), judge=None, access=Access()), xxhash.xxh3_128_hexdigest(common), common


def common_part(job: Job, common: bytes) -> Job:
    """`job` with the common part in place of its own."""
    files, arguments, judge, access = pickle.loads(common)
    return replace(job, files=files, arguments=arguments, judge=judge, access=access)


def joined(own: Job, common: Job) -> Job:
    files = {**common.files, **own.files}
    return replace(own, files=files, arguments=common.arguments, judge=common.judge, access=common.access)
