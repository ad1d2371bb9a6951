"""The rules of FrontierCS's own judge on cases and time, which ours follows."""

from tests.helpers import evaluate
from tests.test_tasks import frontier_problem, needs_compiler, printing

pytestmark = needs_compiler
READ_OUTPUT = 'fscanf(fopen(v[2], "r"), "%lf", &got);'


def test_every_case_counts_and_an_incomplete_copy_gives_no_score(tmp_path):
    folder = frontier_problem(tmp_path, "7", "checker: check.cpp\nsubtasks: [{n_cases: 1}]", "check.cpp", READ_OUTPUT)
    assert evaluate(folder, printing("2")).value == 100 * (0.5 + 0.25) / 2
    (folder / "config.yaml").write_text("checker: check.cpp\nsubtasks: [{n_cases: 1}, {n_cases: 2}]")
    assert "has 2 cases, and should have at least 3" in evaluate(folder, printing("2")).error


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


def test_waiting_for_the_interactor_is_not_the_program_s_time(tmp_path):
    talk = 'usleep(600000); printf("%f\\n", best / 2); fflush(stdout); scanf("%lf", &got);'
    folder = frontier_problem(tmp_path, "7", "type: interactive\ntime_limit: 500ms", "interactor.cc", talk)
    (folder / "interactor.cc").write_text("#include <unistd.h>\n" + (folder / "interactor.cc").read_text())
    assert (
        evaluate(folder, '#include <cstdio>\nint main() { double x; scanf("%lf", &x); printf("%f", x); }').value == 50
    )
