"""Other people's servers: every answer is a reply, a refusal of one prompt, a passing fault or a wrong set-up."""

import itertools
import json
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eft.errors import UserError
from eft.llm.answers import PassingFault, Rejection, read_chat_completion
from eft.models.thinking import tiny_template
from tests.helpers import contents, edit, lines, own_task, read, run
from tests.stand_in import Raw, is_trivial, mutate, prompt_of
from tests.test_search import journal, search


def completion(finish_reason="stop", **message):
    return {"choices": [{"finish_reason": finish_reason, "message": message}]}


PASSING_FAULTS = {
    "a 429": 429,
    "a 503": 503,
    "a dropped connection": None,
    "an abort": Raw(completion("abort", content="")),
    "an error midway": Raw(completion("error", content="Let me")),
    "an error beside an empty choice": Raw(completion(content="") | {"error": {"message": "upstream", "code": 502}}),
    "only an error": Raw({"error": "busy"}),
    "no message": Raw({"choices": [{"finish_reason": "stop"}]}),
    "no choice": Raw({"choices": []}),
    "a blank body": Raw(b""),
    "a body cut short": Raw(json.dumps(completion(content="x")).encode()[:30]),
    "a page": Raw(b"<html>Bad gateway</html>"),
}


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_passing_fault_is_retried_in_the_open_and_spends_no_attempt(server, tmp_path, dead_proxy, capsys, fault):
    clean = search(tmp_path / "clean", *server.overrides, iterations=3)
    turns = itertools.count()
    server.answer = lambda body: PASSING_FAULTS[fault] if next(turns) < 2 else mutate(body)
    assert search(tmp_path / "rough", *server.overrides, iterations=3) == clean
    assert "retrying" in capsys.readouterr().err


@pytest.mark.parametrize(("fault", "words"), [(500, "500: no, Bearer"), (PASSING_FAULTS["an abort"], "abort")])
def test_a_server_that_keeps_failing_stops_the_command_in_its_own_words(server, tmp_path, fault, words):
    server.answer = lambda _: fault
    with pytest.raises(UserError, match=f"{words}.*no attempt was spent"):
        search(tmp_path / "down", *server.overrides, "endpoint.retries=1")
    server.answer = mutate
    assert search(tmp_path / "down", *server.overrides) == search(tmp_path / "clean", *server.overrides)


_JSON = st.recursive(
    st.none() | st.integers(0, 600) | st.sampled_from(["", "stop", "abort", "text", "thinking", "\ud83d"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from("message content finish_reason error code type text".split()), inner)
    ),
)


@given(_JSON, _JSON)
def test_any_body_is_a_reply_a_fault_or_a_rejection(choice, error):
    for body in ({"choices": [choice]}, {"choices": [{"message": choice}], "error": error}, choice):
        try:
            answer = read_chat_completion(json.dumps(body).encode())
        except (PassingFault, Rejection) as failure:
            assert failure.words and "\ud83d" not in failure.words
        else:
            assert "\ud83d" not in answer.reply.content + answer.reply.reasoning


def test_content_that_comes_in_chunks_is_read(server, tmp_path):
    answer = edit("    bend = 0.55", "    bend = 0.6")
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    chunks = [thought, {"type": "text", "text": answer[:9]}, {"type": "text", "text": answer[9:]}]
    server.answer = lambda _: {"content": chunks}
    (row,) = search(tmp_path, *server.overrides, iterations=1)
    assert (row["reply"]["content"], row["reply"]["reasoning"], row["error"]) == (answer, "Hm.", None)


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        (Raw({"error": {"message": "Niet toegestaan"}}, 400), "Niet toegestaan"),
        (Raw(b"Too large", 413), "Too large"),
        (Raw({"error": {"message": "Flagged", "code": 403}}), "Flagged"),
        (Raw(completion("content_filter", content=None)), "content_filter"),
        (Raw({"error": {"message": "Cannot parse it"}}, 500), "Cannot parse it"),
    ],
)
def test_a_refusal_of_one_prompt_spends_one_attempt_whatever_its_words(server, tmp_path, capsys, refusal, words):
    def refuse_the_first(body):
        return refusal if not is_trivial(body) and body["seed"] == server.requests[0]["seed"] else mutate(body)

    server.answer = refuse_the_first
    first, *others = search(tmp_path, *server.overrides, "search.islands=1", "endpoint.retries=2")
    assert words in first["error"]
    assert [row["error"] for row in others] == [None] * 5
    assert words in capsys.readouterr().err
    run("report", f"runs={tmp_path}", f"out={tmp_path / 'report'}")
    assert "never got to answer count as invalid: 1 on" in read(tmp_path / "report/report.json")["warnings"][0]


def test_a_400_that_every_prompt_gets_is_a_wrong_set_up_also_midway(server, tmp_path):
    broke = Raw({"error": {"message": "Your credit is too low"}}, 400)
    server.answer = lambda body: mutate(body) if len(server.requests) < 3 else broke
    with pytest.raises(UserError, match="Your credit is too low"):
        search(tmp_path, *server.overrides, "search.islands=1")
    assert [row["error"] for row in journal(tmp_path)] == [None, None]


def test_a_reply_gets_what_is_left_of_the_context(server, tmp_path):
    server.answer = lambda body: 400 if body.get("max_tokens", 0) > 1000 else mutate(body)
    assert [row["error"] for row in search(tmp_path, *server.overrides)] == [None] * 6


def test_where_no_prompt_is_answered_nothing_is_kept(server, tmp_path):
    server.answer = lambda body: mutate(body) if is_trivial(body) else Raw({"error": "Past 512 tokens"}, 400)
    with pytest.raises(UserError, match=r"not even the first prompt.*Past 512 tokens"):
        search(tmp_path, *server.overrides)
    server.answer = mutate
    assert [row["error"] for row in search(tmp_path, *server.overrides, "search=short")] == [None] * 6


@pytest.mark.parametrize(("status", "advice"), [(401, "OPENAI_API_KEY"), (404, "endpoint.model")])
def test_a_wrong_key_or_model_stops_at_once_and_the_key_reaches_no_file(server, tmp_path, monkeypatch, status, advice):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    server.answer = lambda _: status
    with pytest.raises(UserError, match=advice) as raised:
        search(tmp_path, *server.overrides, iterations=50)
    assert len(server.requests) <= 10
    server.answer = mutate
    search(tmp_path, *server.overrides, "endpoint.model=corrected")
    assert server.keys == {"Bearer sk-secret"}
    assert not any(b"sk-secret" in data for data in [*contents(tmp_path).values(), str(raised.value).encode()])


def refusing(*fields):
    """A server that rejects these fields without naming them."""
    return lambda body: Raw({"detail": "Not here"}, 422) if set(fields) & set(body) else mutate(body)


def test_fields_that_we_can_spare_are_left_out_and_the_terms_say_so(server, tmp_path, capsys):
    server.answer = refusing("seed", "top_k", "max_tokens", "temperature")
    with pytest.raises(UserError, match=r"refused temperature \(422: Not here\); temperature=null top_p=null"):
        search(tmp_path, *server.overrides)
    assert [row["error"] for row in search(tmp_path, *server.overrides, "temperature=null")] == [None] * 6
    assert server.requests[-1].items() >= {"max_completion_tokens": 30000, "min_p": 0}.items()
    assert "refused seed (422: Not here)" in capsys.readouterr().err
    terms = read(tmp_path / "results.json")["terms"]
    assert (terms["top_k"], terms["min_p"], terms["top_p"]) == ("the server's choice", 0, 0.95)


def test_any_field_can_be_added_or_left_out(server, tmp_path):
    fields = ["+endpoint.request.seed=null", "+endpoint.request.top_k=20", "+endpoint.request.reasoning.effort=low"]
    search(tmp_path / "a", *server.overrides, *fields)
    body, terms = server.requests[-1], read(tmp_path / "a/results.json")["terms"]
    assert ("seed" in body, body["top_k"], body["reasoning"]) == (False, 20, {"effort": "low"})
    assert (terms["top_k"], terms["endpoint.request"]) == (20, '{"reasoning": {"effort": "low"}}')
    server.answer = refusing("reasoning")
    with pytest.raises(UserError, match=r"correct endpoint\.request\.reasoning"):
        search(tmp_path / "b", *server.overrides, *fields)


def test_llama_cpp_is_told_the_mode_that_its_template_has_by_default(server, tmp_path):
    not_thinking = "{%- if enable_thinking is not defined %}{%- set enable_thinking = false %}{%- endif %}"
    server.pages["/v1/models"] = {"data": [{"id": "finch.gguf", "owned_by": "llamacpp"}]}
    server.pages["/props"] = {"chat_template": not_thinking + tiny_template()}
    search(tmp_path, *server.overrides)
    expected = {"chat_template_kwargs": {"enable_thinking": False}, "top_k": -1, "min_p": 0}
    assert server.requests[-1].items() >= expected.items()


def test_a_prompt_that_the_server_cuts_is_noticed(server, tmp_path):
    rows = search(tmp_path / "whole", *server.overrides, "search.islands=1")
    context = len(rows[1]["system"] + rows[1]["user"]) // 3 - 1
    server.usage = lambda body: {"prompt_tokens": 64 if (n := len(prompt_of(body)) // 3) > context else n}
    first, *others = search(tmp_path / "cut", *server.overrides, "search.islands=1")
    assert first["error"] is None
    assert all("silently cut the prompt to 64 tokens" in row["error"] for row in others)


@pytest.mark.parametrize("count", [lambda body: 100, lambda body: 9 if body.get("seed") else 2000])
def test_counts_that_are_fixed_or_leave_out_the_cache_are_not_taken_for_a_cut(server, tmp_path, count):
    server.usage = lambda body: {"prompt_tokens": count(body), "completion_tokens": 1}
    assert [row["error"] for row in search(tmp_path, *server.overrides)] == [None] * 6


def test_the_search_slows_down_to_what_the_server_takes(server, tmp_path, capsys):
    in_flight, crowded = set(), set()

    def one_at_a_time(body):
        """As in llama.cpp, whose slots share one context, all the requests in flight fail together."""
        in_flight.add(me := threading.get_ident())
        if len(in_flight) > 1:
            crowded.update(in_flight)
        time.sleep(0.05)
        in_flight.remove(me)
        if me in crowded:
            crowded.remove(me)
            return Raw({"error": {"message": "Context size has been exceeded."}}, 500)
        return mutate(body)

    server.answer = one_at_a_time
    rows = search(tmp_path, *server.overrides, "endpoint.retries=2", iterations=15)
    assert [row["error"] for row in rows] == [None] * 15
    assert len(server.requests) < 30
    assert "at a time" in capsys.readouterr().err


def test_retried_requests_count_against_the_cap_across_resumes(server, tmp_path):
    aborted = completion("abort", content="") | {"usage": {"prompt_tokens": 400, "completion_tokens": 600}}
    server.answer = lambda _: Raw(aborted)
    for _ in range(2):
        with pytest.raises(UserError, match="token_cap"):
            search(tmp_path, *server.overrides, "search=short", "max_new_tokens=600", "token_cap=5000", iterations=1)
    assert 3 <= len(server.requests) <= 5


@pytest.mark.parametrize("sign", ["its replies", "its listing"])
def test_another_model_behind_the_same_name_is_refused(server, tmp_path, sign):
    def serve(name):
        server.model = name if sign == "its replies" else "stand-in"
        server.pages["/v1/models"] = {"data": [{"id": "stand-in", "root": name}] if sign == "its listing" else []}

    serve("lab/first")
    server.answer = lambda body: mutate(body) if len(server.requests) < 3 else 401
    with pytest.raises(UserError, match="refused the key"):
        search(tmp_path, *server.overrides, "search.islands=1")
    serve("lab/second")
    server.answer = mutate
    with pytest.raises(UserError, match="was lab/first, now lab/second"):
        search(tmp_path, *server.overrides, "search.islands=1")
    assert len(journal(tmp_path)) == 2
    assert len(search(tmp_path, *server.overrides, "search.islands=1", "endpoint.same_model=false")) == 6


def test_half_an_emoji_in_a_candidates_error_reaches_the_next_prompt_as_text(server, tmp_path):
    task = own_task(tmp_path / "task", "run = lambda: 1")
    server.answer = lambda body: {"content": f"```\nraise ValueError('cut \\ud83d {body['seed']}')\n```"}
    run(
        "eval",
        f"tasks={task}",
        "search.mode=rewrite",
        "seeds=1",
        "iterations=20",
        *server.overrides,
        f"out={tmp_path}/e",
    )
    assert len(lines(tmp_path / "e/task/seed-0/transitions.jsonl")) == 20
    assert any("ValueError: cut ?" in prompt_of(body) for body in server.requests)
