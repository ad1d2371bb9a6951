"""The rules of FrontierCS's own judge and of AtCoder's testers, which our judges follow."""

import math
import runpy

import pytest

from eft.sandbox.job import Invalid
from eft.tasks.suites import built_in
from tests.helpers import evaluate
from tests.test_tasks import frontier_problem, needs_compiler, printing

READ_OUTPUT = 'fscanf(fopen(v[2], "r"), "%lf", &got);'


@needs_compiler
def test_every_case_counts_and_an_incomplete_copy_gives_no_score(tmp_path):
    folder = frontier_problem(tmp_path, "7", "checker: check.cpp\nsubtasks: [{n_cases: 1}]", "check.cpp", READ_OUTPUT)
    assert evaluate(folder, printing("2")).value == 100 * (0.5 + 0.25) / 2
    (folder / "config.yaml").write_text("checker: check.cpp\nsubtasks: [{n_cases: 1}, {n_cases: 2}]")
    assert "has 2 cases, and should have at least 3" in evaluate(folder, printing("2")).error


@needs_compiler
def test_the_limit_is_on_the_cpu_time_of_all_threads(tmp_path):
    folder = frontier_problem(tmp_path, "7", "time_limit: 400ms", "chk.cc", READ_OUTPUT)
    program = """#include <cstdio>
#include <ctime>
#include <pthread.h>
void* work(void*) { while (clock() < SECONDS * CLOCKS_PER_SEC); return nullptr; }
int main() {
    pthread_t other; pthread_attr_t small; pthread_attr_init(&small); pthread_attr_setstacksize(&small, 1 << 20);
    if (pthread_create(&other, &small, work, nullptr)) return 1;
    work(nullptr); pthread_join(other, nullptr); puts("2");
}"""
    assert evaluate(folder, program.replace("SECONDS", "0.1")).value == 37.5
    assert evaluate(folder, program.replace("SECONDS", "0.6")).value == 0


@needs_compiler
def test_waiting_for_the_interactor_is_not_the_program_s_time(tmp_path):
    talk = 'usleep(600000); printf("%f\\n", best / 2); fflush(stdout); scanf("%lf", &got);'
    folder = frontier_problem(tmp_path, "7", "type: interactive\ntime_limit: 500ms", "interactor.cc", talk)
    (folder / "interactor.cc").write_text("#include <unistd.h>\n" + (folder / "interactor.cc").read_text())
    assert (
        evaluate(folder, '#include <cstdio>\nint main() { double x; scanf("%lf", &x); printf("%f", x); }').value == 50
    )


@pytest.fixture(scope="module")
def score_case():
    return runpy.run_path(str(built_in()["ahc058"].folder / "judge.py"))["score_case"]


APPLES = "1 2 3 1\n4\n1\n2\n"  # pay 1, gain 4; pay 2, gain 4, and the count doubles; gain 8


@pytest.mark.parametrize("output", [b"0 0\n1 0\n-1", b"\n+0 00\r\n  # why\n1 0\n \n-1\n", b"0 0\n1 0\n-1\n9 9\ndone"])
def test_apples_skip_comments_and_whatever_follows_the_last_turn(score_case, output):
    assert score_case("ahc058", APPLES, output) == round(1e5 * math.log2(14))


@pytest.mark.parametrize("output", [b"0 0 1 0 -1", b"0\n0\n1 0\n-1", b"0 0\n1 0", b"0_0 0\n1 0\n-1", b"-1 0\n-1\n-1"])
def test_apples_want_one_line_for_each_turn(score_case, output):
    with pytest.raises(Invalid):
        score_case("ahc058", APPLES, output)


def test_a_net_may_break_its_lines_anywhere_and_has_no_comments(score_case):
    net = b"4 0 0 2\n0 2 2 0 2"
    assert score_case("ahc039", "1\n1 1\n5 5\n", net) == 2
    with pytest.raises(Invalid):
        score_case("ahc039", "1\n1 1\n5 5\n", b"# why\n" + net)
