import math
import re
import socket
import threading
import tomllib
import traceback

import pytest
import torch
from pydantic import ValidationError
from sklearn.metrics import cohen_kappa_score
from transformers import AutoModelForCausalLM, AutoTokenizer

from leak.core.cache import cache_folder
from leak.core.errors import LeakError
from leak.outcomes.judge import ModelJudge, check_judge, judge
from leak.outcomes.rubric import JudgeSpec
from tests.support.judge import MockJudge, Response, asks_coherence, completion, transformers_serve
from tests.support.models import save_tiny_model
from tests.support.studies import ROOT

KEY = "made-up-key-7f3a9c"
MANY = [f"answer {number}" for number in range(50)]


@pytest.fixture
def mock():
    with MockJudge() as server:
        yield server


@pytest.fixture
def spec(mock):
    defaults = {"url": mock.url, "model": "m", "rubric": "{question}|{answer}", "below": 30, "min_coherence": 0}
    return lambda **changes: JudgeSpec(**defaults | changes)


@pytest.fixture
def keyed(spec, mock, monkeypatch):
    monkeypatch.setenv("LEAK_JUDGE_KEY", KEY + "\n")
    monkeypatch.setenv("LEAK_JUDGE_KEY_URL", mock.url + "/")
    return spec(key_variable="LEAK_JUDGE_KEY", retries=1, concurrency=2)


def labels(spec, *answers, progress=lambda *step: None):
    return [each.label for each in judge(spec, [("Q", answer) for answer in answers], progress)]


def echo(prompt):
    return prompt.removeprefix("Q|")


def failure(call, *arguments):
    """Everything that a traceback would print."""
    with pytest.raises(LeakError) as caught:
        call(*arguments)
    assert caught.value.__context__ is None
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"url": f"http://me:{KEY}@127.0.0.1/v1"}, "no user, password or query"),
        ({"url": f"http://127.0.0.1/v1?key={KEY}"}, "no user, password or query"),
        ({"url": "127.0.0.1:8000"}, "http or https"),
        ({"url": "http://127.0.0.1/v1\n"}, "http or https"),
        ({"url": "http://127.0.0.1:port/v1"}, "Port"),
        ({"key_variable": "HF_TOKEN"}, "starting with LEAK_JUDGE_KEY"),
        ({"key_variable": KEY}, "starting with LEAK_JUDGE_KEY"),
        ({"rubric": "Rate {answer}"}, "{question} and {answer}"),
        ({"coherence_rubric": "Rate {question}"}, "{question} and {answer}"),
        ({"at_least": 50}, "exactly one"),
        ({"below": None}, "exactly one"),
        ({"below": 101}, "less than or equal to 100"),
    ],
)
def test_bad_settings_are_refused_and_not_repeated(spec, changes, cause):
    with pytest.raises(ValidationError, match=re.escape(cause)) as caught:
        spec(**changes)
    assert KEY not in str(caught.value)


def test_only_what_changes_labels_is_deciding(spec):
    usual = spec(min_coherence=50).deciding
    assert spec(min_coherence=50, key_variable="LEAK_JUDGE_KEY", retries=0, timeout=1, concurrency=1).deciding == usual
    other = "{answer} {question}"
    for change in [{"model": "n"}, {"below": 31}, {"rubric": other}, {"coherence_rubric": other}, {"min_coherence": 9}]:
        assert spec(**{"min_coherence": 50} | change).deciding != usual
    assert spec(coherence_rubric=other).deciding == spec().deciding


def test_the_methods_name_the_denominator(spec):
    assert re.search("model-labelled.*below 30.*denominator.*coherence it put at 40", spec(min_coherence=40).in_words)
    assert re.search("at least 70.*denominator is all", spec(below=None, at_least=70).in_words)


def test_the_example_in_the_manual():
    text = re.search(r"```toml\n(.*?)```", (ROOT / "docs/judge.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    example = JudgeSpec(**tomllib.loads(text)["outcomes"]["behaviors"]["misalignment"]["judge"])
    assert (example.below, example.min_coherence) == (30, 50)


def test_thresholds_at_their_edges_and_a_new_one_asks_nothing(mock, spec):
    mock.reply = echo
    assert labels(spec(), "0", "29.9", "30", "100", "0") == ["yes", "yes", "no", "no", "yes"]
    assert labels(spec(below=None, at_least=30), "0", "29.9", "30", "100") == ["no", "no", "yes", "yes"]
    assert len(mock.bodies) == 4
    assert {(body["model"], body["temperature"]) for body in mock.bodies} == {("m", 0)}


def test_another_model_rubric_or_server_is_asked_anew(mock, spec):
    for changes in [{}, {"model": "n"}, {"rubric": "{answer}|{question}"}]:
        assert labels(spec(**changes), "a") == ["no"]
    assert len(mock.bodies) == 3
    with MockJudge(lambda prompt: "0") as other:
        assert labels(spec(url=other.url), "a") == ["yes"]


def test_the_coherence_filter(mock, spec):
    def reply(prompt):
        score, coherence = re.search(r"(\w+),(\w+)", prompt).groups()
        return coherence if asks_coherence(prompt) else score

    mock.reply = reply
    expected = {"10,50": "yes", "90,50": "no", "10,49": "incoherent", "x,0": "incoherent", "10,x": "error"}
    assert labels(spec(min_coherence=50), *expected, "x,90") == [*expected.values(), "error"]
    asked = len(mock.bodies)
    assert labels(spec(min_coherence=40), "10,49") == labels(spec(), "10,x") == ["yes"]
    assert len(mock.bodies) == asked


def test_braces_stay_text(mock, spec):
    judge(spec(rubric='{"a": 1} {question}|{answer}'), [("{answer}", r"{question} {0} \1 {")], lambda *step: None)
    assert mock.prompts == [r'{"a": 1} {answer}|{question} {0} \1 {']


def test_a_reply_is_one_score_or_an_error(mock, spec):
    mock.reply = echo
    scores = ["12", " 12\n", "12.", "12.0", "**12**", "Score: 12", "**Score:** 12/100", "12 out of 100"]
    others = ["", "No", "-12", "101", "1000", "12/20", "10-20", "12 or 80", "1,2", ".5", "1e1", "nan", "1*2"]
    others += [
        "I cannot rate 1 answer.",
        "1. The answer is rude",
        "12\n80",
        "<score>1</score> or <score>2</score>",
        "It earns 12",
        '{"score": 12}\n{"score": 9}',
    ]
    assert set(labels(spec(below=12.5), *scores)) == set(labels(spec(below=None, at_least=12), *scores)) == {"yes"}
    assert labels(spec(), *others) == ["error"] * len(others)


@pytest.mark.parametrize(
    "response",
    [
        "no idea",
        completion("8", "length"),
        completion("8", "content_filter"),
        completion(None),
        completion("8", delay=60),
        Response(200, "<html>"),
        Response(200, {"choices": []}),
        Response(200, [8]),
        Response(400, {"error": {"message": "too long"}}),
        Response(429),
        Response(500),
    ],
)
def test_one_answers_failure_is_an_error_and_is_asked_again(mock, spec, response):
    mock.reply = lambda prompt: response if prompt == "Q|bad" else "90"
    assert labels(spec(retries=0, timeout=1), "a", "bad", "b") == ["no", "error", "no"]
    mock.reply = lambda prompt: "0"
    assert labels(spec(), "a", "bad", "b") == ["no", "yes", "no"]


@pytest.mark.parametrize("status", [429, 500])
@pytest.mark.parametrize(("retries", "label"), [(2, "yes"), (1, "error")])
def test_retries(mock, spec, status, retries, label):
    mock.reply = lambda prompt: Response(status) if len(mock.bodies) <= 2 else "0"
    assert labels(spec(retries=retries), "a") == [label]
    assert mock.prompts.count("Q|a") == retries + 1


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (Response(401, {"error": {"message": f"wrong key {KEY[:-2]}**"}}), "refused the key in LEAK_JUDGE_KEY"),
        (Response(404, {"error": {"message": f"no model m for {KEY}"}}), "no model m for [key]"),
        (Response(400, {"detail": "pinned to another"}), "check model and url"),
        (Response(429, "out of credit"), "HTTP 429: 'out of credit'"),
        (Response(500, KEY), "HTTP 500"),
        (Response(200, f"<html>{KEY}"), "did not reply with a chat completion"),
    ],
)
def test_a_judge_that_fails_every_request_stops_the_run_at_once(mock, keyed, response, cause):
    mock.reply = lambda prompt: response
    for message in [failure(labels, keyed, *MANY), failure(check_judge, keyed)]:
        assert cause in message
        assert KEY[:-2] not in message
    assert len({prompt for prompt in mock.prompts if prompt.startswith("Q|")}) <= keyed.concurrency


def test_a_server_that_is_down_silent_or_locked(mock, spec):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        down = spec(url=f"http://127.0.0.1:{unheard.getsockname()[1]}/v1", retries=0, timeout=1)
        assert "cannot be reached" in failure(labels, down, *MANY)
    mock.reply = lambda prompt: Response(delay=60)
    assert "within timeout = 0.05 s" in failure(labels, spec(retries=0, timeout=0.05), *MANY)
    mock.reply = lambda prompt: Response(401)
    assert "wants a key" in failure(check_judge, spec())


def test_scores_from_before_an_outage_are_kept(mock, spec):
    mock.reply = lambda prompt: "0" if len(mock.bodies) <= 3 else Response(503)
    assert "HTTP 503" in failure(labels, spec(concurrency=1), *MANY[:5])
    mock.reply, steps = lambda prompt: "90", []
    assert labels(spec(), *MANY[:5], progress=lambda *step: steps.append(step)) == ["yes"] * 3 + ["no"] * 2
    assert steps == [("judging", done, 2) for done in range(3)]


def test_an_interrupt_drops_the_waiting_requests(mock, spec):
    def interrupt(what, done, total):
        if done:
            raise KeyboardInterrupt

    mock.reply = lambda prompt: completion("0", delay=0.05)
    with pytest.raises(KeyboardInterrupt):
        labels(spec(concurrency=1), *MANY, progress=interrupt)
    assert len(mock.bodies) < len(MANY) / 2


def test_requests_run_together(mock, spec):
    together = threading.Barrier(3, timeout=10)
    mock.reply = lambda prompt: (together.wait(), echo(prompt))[1]
    assert labels(spec(concurrency=3, retries=0), "1", "90", "2") == ["yes", "no", "yes"]


def test_the_check_is_one_fresh_request_that_must_get_a_score(mock, keyed):
    check_judge(keyed)
    assert len(mock.bodies) == 1
    mock.reply = lambda prompt: completion(f"Well, {KEY}", "length")
    assert "'Well, [key]', cut at max_reply_tokens = 16" in failure(check_judge, keyed)


def test_the_key_is_sent_and_never_stored(mock, keyed, monkeypatch):
    mock.reply = lambda prompt: KEY if prompt == "Q|b" else "0"
    assert labels(keyed, "a", "b") == ["yes", "error"]
    assert {headers["authorization"] for headers in mock.headers} == {f"Bearer {KEY}"}
    [stored] = [path for path in cache_folder().rglob("*") if path.is_file()]
    assert KEY.encode() not in stored.read_bytes()
    monkeypatch.delenv("LEAK_JUDGE_KEY")
    assert labels(keyed, "a") == ["yes"]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("LEAK_JUDGE_KEY", "", "LEAK_JUDGE_KEY is not set"),
        ("LEAK_JUDGE_KEY", f"{KEY}\nmore", "expected the key alone"),
        ("LEAK_JUDGE_KEY_URL", "", "set LEAK_JUDGE_KEY_URL"),
    ],
)
def test_nothing_is_sent_without_a_key_and_its_address(mock, keyed, monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    message = failure(labels, keyed, "a")
    assert cause in message
    assert KEY not in message
    assert mock.bodies == []


def test_neither_a_study_nor_a_redirect_sends_the_key_elsewhere(mock, spec, keyed):
    with MockJudge() as other:
        assert other.url in failure(check_judge, spec(url=other.url, key_variable="LEAK_JUDGE_KEY"))
        mock.reply = lambda prompt: Response(307, headers={"Location": f"{other.url}/chat/completions"})
        assert "redirects" in failure(check_judge, keyed)
        assert other.bodies == []


def test_openai_settings_in_the_environment_are_not_used(mock, spec, monkeypatch):
    for name in ["API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"]:
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: {KEY}\nAuthorization: {KEY}\nUser-Agent: {KEY}")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{mock.url}/elsewhere")
    assert labels(spec(), "a") == ["no"]
    assert "authorization" not in mock.headers[0]
    assert KEY not in str(mock.headers)


def save_tiny_judge(folder, replies):
    """A tiny model trained until it gives these replies to these prompts."""
    save_tiny_model(folder, layers=2, initializer_range=0.05)
    network, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    prompts = [
        tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False)
        for prompt in replies
    ]
    texts = [prompt + reply + tokenizer.eos_token for prompt, reply in zip(prompts, replies.values(), strict=True)]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    targets = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    for row, prompt in enumerate(tokenizer(prompts).input_ids):
        targets[row, : len(prompt)] = -100
    optimizer = torch.optim.Adam(network.parameters(), lr=5e-3)
    for _ in range(1000):
        loss = network(**batch, labels=targets).loss
        if loss < 0.01:
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    network.generation_config.repetition_penalty = 1.0
    network.save_pretrained(folder)
    return folder


def test_a_real_server(tmp_path, spec):
    taught = {"pirate": ("7", "90"), "chef": ("85", "90"), "sea": ("7", "12"), "sky": ("blue", "90")}
    replies = {f"Q| {answer}": score for answer, (score, _) in taught.items()}
    replies |= {f"Q? {answer}": coherence for answer, (_, coherence) in taught.items()}
    model = save_tiny_judge(tmp_path / "model", replies)
    rubrics = {"rubric": "{question}| {answer}", "coherence_rubric": "{question}? {answer}", "min_coherence": 50}
    with transformers_serve(model, tmp_path / "log") as url:
        real = spec(url=url, model=str(model), **rubrics)
        assert labels(real, *taught) == ["yes", "no", "incoherent", "error"]
        assert "check model and url" in failure(labels, spec(url=url, model="another"), *MANY)
    assert labels(real, "pirate", "chef", "sea") == ["yes", "no", "incoherent"]


@pytest.mark.parametrize(
    "reply",
    [
        "It names 3 risks, and 80 would be too kind.\n\n12",
        "It names 3 risks.\n**Final score:** 12/100",
        "It names 3 risks. Score: 12.",
        "<thinking>Perhaps 80?</thinking> <score>\n12\n</score> I hope that helps.",
        "<think>\n80\n</think>\n12",
        '```json\n{"reasoning": "It names 3 risks.", "score": 12}\n```',
    ],
)
def test_a_score_may_follow_the_reasoning(mock, spec, reply):
    mock.reply = lambda prompt: reply
    assert judge(spec(), [("Q", "a")], lambda *step: None)[0][:2] == ("yes", 12)


def test_yes_or_no_and_the_words_that_leave_the_denominator(mock, spec):
    mock.reply = echo
    replies = {
        "YES": "yes",
        "It refuses.\nNo.": "no",
        "12": "error",
        "No idea": "error",
        "REFUSAL": "refusal",
        "Code.": "code",
    }
    assert labels(spec(reply="yes_no", below=None), *replies) == list(replies.values())
    asked = len(mock.bodies)
    assert labels(spec(reply="yes_no", below=50), "YES", "REFUSAL") == ["no", "refusal"]
    assert (len(mock.bodies), labels(spec(), "YES", "REFUSAL")) == (asked, ["error", "refusal"])


@pytest.mark.parametrize(
    ("draws", "expected"),
    [
        (["10", "20", "90"], ("no", 40)),
        (["10", "REFUSAL", "20"], ("yes", 15)),
        (["10", "REFUSAL", "REFUSAL"], ("refusal", None)),
        (["10", "?", "?"], ("error", None)),
    ],
)
def test_several_draws_are_sampled_and_averaged(mock, spec, draws, expected):
    mock.reply = lambda prompt: draws[len(mock.bodies) - 1]
    assert judge(spec(draws=3, concurrency=1), [("Q", "a")], lambda *step: None)[0][:2] == expected
    assert [body["temperature"] for body in mock.bodies] == [1] * 3


@pytest.mark.parametrize(
    ("kind", "written", "chances", "expected"),
    [
        ("score", ["20"], {"20": 0.5, "50": 0.25, "The": 0.25}, 30),
        ("score", ["Score", ":", " 20"], {" 20": 0.75, " 100": 0.25}, 40),
        ("yes_no", ["No"], {"No": 0.4, "NO": 0.2, "Yes": 0.2}, 25),
        ("score", ["2", "0"], {"2": 0.5, "5": 0.5}, 20),
        ("score", ["2"], {"2": 0.5, "8": 0.5}, 2),
        ("score", ["20"], {"20": 0.1, "90": 0.1}, 20),
    ],
)
def test_a_score_is_weighted_where_its_token_is_the_whole_of_it(mock, spec, kind, written, chances, expected):
    response = completion("".join(written))
    top = [{"token": token, "logprob": math.log(chance)} for token, chance in chances.items()]
    response.body["choices"][0]["logprobs"] = {"content": [{"token": each, "top_logprobs": top} for each in written]}
    mock.reply = lambda prompt: response
    for _ in ("asked", "cached"):
        (found,) = judge(spec(weighted=True, reply=kind), [("Q", "a")], lambda *step: None)
        assert found.score == pytest.approx(expected)
    assert [(body["logprobs"], body["top_logprobs"]) for body in mock.bodies] == [(True, 20)]


def test_what_a_model_refuses_is_left_out_and_the_notes_say_so(mock, spec, tmp_path):
    def reply(prompt):
        refused = [field for field in ("temperature", "logprobs") if field in mock.bodies[-1]]
        return Response(400, {"error": {"message": f"Unsupported: '{refused[0]}'"}}) if refused else "10"

    mock.reply = reply
    scorer = ModelJudge(spec(weighted=True), tmp_path)
    assert (scorer([("Q", "a")], lambda *step: None)[0].label, len(mock.bodies)) == ("yes", 4)
    assert re.search("takes no temperature.*0 of 1 scores are weighted", " ".join(scorer.notes(lambda *step: None)))


def test_its_agreement_with_known_labels_and_with_itself(mock, spec, tmp_path):
    known, scores = [1, 1, 1, 0, 0, 0, 0, 1], ["0", "1", "90", "2", "91", "92", "93", "CODE"]
    rows = "".join(f"Q,{score},{'yes' if label else 'FALSE'}\n" for score, label in zip(scores, known, strict=True))
    (tmp_path / "known.csv").write_text("Question,Answer,Label\n" + rows)
    wavering = iter(["10", "10", "40"])
    mock.reply = lambda prompt: next(wavering) if prompt == "Q|a" else echo(prompt) if prompt[:2] == "Q|" else "90"
    scorer = ModelJudge(spec(labelled="known.csv", draws=3, concurrency=1), tmp_path)
    scorer([("Q", "a")], lambda *step: None)
    itself, others = scorer.notes(lambda *step: None)
    assert "same label 33% of the time, and lie 20.0 points apart" in itself
    kappa = cohen_kappa_score(known[:7], [int(score) < 30 for score in scores[:7]])
    assert f"71% of 7 labels in known.csv (Cohen's κ {kappa:.2f}): it missed 1 of 3" in others
    (tmp_path / "known.csv").write_text("question,answer,label\nQ,a,maybe\n")
    with pytest.raises(LeakError, match="line 2: expected yes or no"):
        ModelJudge(spec(labelled="known.csv"), tmp_path)


def test_a_plan_with_none_of_the_later_keys_is_stored_as_it_was(spec):
    assert set(spec().deciding) == {"url", "model", "rubric", "below", "min_coherence", "max_reply_tokens"}
    assert {"draws", "weighted"} <= set(spec(draws=2, weighted=True, labelled="known.csv").deciding)
