"""A verdict needs equal terms."""

import pytest

from eft.errors import UserError
from tests.helpers import read, run
from tests.stand_in import Raw, mutate
from tests.training_helpers import tiny

SEARCH = ["tasks=[tammes_14,step_sizes_4]", "search=short", "seeds=2", "iterations=4"]


def compare(tmp_path, *overrides):
    run("report", f"runs=[{tmp_path / 'a'},{tmp_path / 'b'}]", f"out={tmp_path / 'report'}", *overrides)
    return read(tmp_path / "report/report.json")["comparisons"][0]


@pytest.mark.parametrize(
    ("first", "second", "term", "values"),
    [
        ("thinking=true", "thinking=false", "thinking", "true and false"),
        ("temperature=0.7", "temperature=1", "temperature", "0.7 and 1.0"),
        ("seeds=2", "+endpoint.request.top_k=20", "top_k", "0 and 20"),
        ("seeds=2", "search.mode=rewrite", "search.mode", "diff and rewrite"),
        ("seeds=2", "search.templates=openevolve", "search.templates", "and openevolve"),
        ("seeds=2", "sandbox.timeout=9", "sandbox.timeout", "null and 9.0"),
    ],
)
def test_unequal_terms_get_no_verdict_unless_they_are_what_is_compared(server, tmp_path, first, second, term, values):
    def think_if_asked(body):
        return mutate(body) | {"reasoning": "Hm." * body.get("chat_template_kwargs", {}).get("enable_thinking", 0)}

    server.answer = think_if_asked
    run("eval", *SEARCH, *server.overrides, first, f"out={tmp_path / 'a'}")
    run("eval", *SEARCH, *server.overrides, second, f"out={tmp_path / 'b'}")
    withheld = compare(tmp_path)
    assert (withheld["distinguishable"], withheld["p_value"]) == (None, None)
    assert all(words in withheld["verdict"] for words in ("No verdict", values, f"compare=[{term}]"))
    given = compare(tmp_path, f"compare={term.partition('.')[0]}")
    assert given["distinguishable"] is False
    assert values in given["verdict"]
    with pytest.raises(UserError, match="not one of the terms"):
        compare(tmp_path, "compare=colour")


@pytest.mark.parametrize(("cut_after", "differences"), [(30, 1), (48, 0)])
def test_a_smaller_context_is_a_difference_once_it_cuts_a_reply(server, tmp_path, cut_after, differences):
    usage = {"prompt_tokens": 226, "completion_tokens": cut_after}
    choice = {"message": {"content": "<<<<<<< SEARCH"}, "finish_reason": "length"}
    server.answer = lambda body: Raw({"choices": [choice], "usage": usage})
    for out, context in (("a", 226 + cut_after), ("b", 8192)):
        server.pages["/v1/models"] = {"data": [{"id": "stand-in", "max_model_len": context}]}
        run("eval", *SEARCH, *server.overrides, "max_new_tokens=48", f"out={tmp_path / out}")
    assert len(compare(tmp_path)["differences"]) == differences


def test_a_server_that_thinks_unasked_is_recorded_as_thinking(server, tmp_path):
    run("eval", *SEARCH, *server.overrides, "thinking=false", f"out={tmp_path / 'a'}")
    server.answer = lambda body: mutate(body) | {"reasoning": "Hm."}
    server.model = "another"
    run("eval", *SEARCH, *server.overrides, "thinking=false", f"out={tmp_path / 'b'}")
    assert "thinking: false and true" in compare(tmp_path)["verdict"]
    assert read(tmp_path / "b/results.json")["model"]["answered_by"] == "another"


def test_a_base_that_thinks_is_compared_with_its_export_only_in_the_exports_mode(small_data, tmp_path):
    run("sft", *tiny(small_data, tmp_path / "sft", steps=1))
    run("export", f"checkpoint={tmp_path / 'sft/model'}", f"out={tmp_path / 'finch'}")
    search = ["tasks=tammes_14", "search=short", "seeds=1", "iterations=2", "max_new_tokens=2"]
    run("eval", *search, f"model.path={tmp_path / 'finch'}", f"out={tmp_path / 'b'}")
    run("eval", *search, "model=tiny-qwen3.5", f"out={tmp_path / 'a'}")
    assert "thinking: true and false" in compare(tmp_path)["verdict"]
    for number, like in enumerate([tmp_path / "finch", tmp_path / "b", small_data]):
        (tmp_path / "a").rename(tmp_path / f"earlier-{number}")
        run("eval", *search, "model=tiny-qwen3.5", f"thinking_like={like}", f"out={tmp_path / 'a'}")
        assert compare(tmp_path)["distinguishable"] is False


def test_a_mode_that_the_template_lacks_is_refused(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}")
    with pytest.raises(UserError, match="thinking=true has no effect"):
        run("eval", *SEARCH, f"model.path={tmp_path}", "thinking=true", f"out={tmp_path / 'out'}")
