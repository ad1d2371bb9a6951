"""A search's memory does not grow with its journal."""

import copy
import tracemalloc
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openevolve.database import Program

from benchmarks.memory import BlockMutator, collect
from eft import runs
from eft.errors import UserError
from eft.search.stored_programs import ProgramStore


@pytest.fixture(autouse=True)
def instant_replies(monkeypatch):
    monkeypatch.setattr(BlockMutator, "seconds", 0)


def peak_of(out, attempts, search, tasks=1):
    tracemalloc.start()
    try:
        collect(out, tasks, attempts, search)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("search", ["short", pytest.param("puct", marks=pytest.mark.slow)])
def test_an_attempt_adds_far_less_memory_than_its_program_to_run_and_to_resume(tmp_path, search):
    collect(tmp_path / "imports", 1, 1, search)
    few = peak_of(tmp_path / "few", 40, search)
    many = peak_of(tmp_path / "many", 160, search)
    resumed = peak_of(tmp_path / "many", 161, search)
    assert max(many, resumed) - few < 120 * 7000  # a program has 20,000 bytes


def test_the_prompts_that_wait_for_the_model_take_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("eft.search.loop._most_requests", lambda *_: 2)
    collect(tmp_path / "imports", 1, 1, "paper")
    one, five = (peak_of(tmp_path / str(tasks), 20, "paper", tasks) for tasks in (1, 5))
    assert (five - one) / 4 < 1_200_000  # a search's five prompts take 1.3 MB as text


def test_a_line_that_is_missing_from_a_journal_is_named(tmp_path):
    collect(tmp_path, 1, 3, "short")
    journal = tmp_path / "task_0/seed-0/transitions.jsonl"
    first, _, third = journal.read_text().splitlines(keepends=True)
    journal.write_text(first + third)
    with pytest.raises(UserError, match="line 2 is damaged: it holds attempt 3"):
        collect(tmp_path, 1, 4, "short")


@given(st.lists(st.text(st.characters(exclude_categories=()), max_size=3), max_size=4))
def test_a_stored_program_reads_as_the_one_in_memory(tmp_path_factory, texts):
    programs = [
        Program("id", 250 * text, artifacts_json=text or None, metadata={"changes": 100 * text}) for text in texts
    ]
    with ProgramStore(tmp_path_factory.getbasetemp()) as store:
        for program, stored in list(zip(programs, map(store.keep, programs), strict=True)):
            assert stored.to_dict() == copy.deepcopy(stored).to_dict() == program.to_dict()
            assert (replace(stored, id="copy").code, replace(stored, code="new").code) == (program.code, "new")


@given(st.text("a\n", max_size=20).map(str.encode))
def test_the_end_of_a_file_is_found_as_by_reading_all_of_it(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "lines"
    path.write_bytes(content)
    whole = [line + b"\n" for line in content.split(b"\n")[:-1]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "_BLOCK", 3)
        assert (list(runs.whole_lines(path)), runs.last_whole_line(path)) == (whole, whole[-1] if whole else None)
        runs.drop_torn_line(path)
    assert path.read_bytes() == b"".join(whole)
