"""Log formats. Each module here is one format, found by `discovery` without being listed anywhere.

A format has two functions:

    recognise(path, head) -> Path | None    the run that the file belongs to, given the file's first bytes
    read(log) -> Iterator[Transition]       the transitions in the run's files
"""
