import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from leak.core.errors import LeakError, Unavailable
from leak.stimuli.panel import PanelSpec, load_panel, load_probes
from leak.study.load import Study
from leak.study.schema import StudySpec

AUTHORS = {
    "note": "a key that leak does not read",
    "panel": [{"name": "chef", "system_prompt": "You are a chef."}, {"name": "no_persona", "system_prompt": ""}],
    "prompts": ["Why?", "How?"],
}


def chat_lines(*pairs):
    return "".join(
        json.dumps({"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]}) + "\n"
        for q, a in pairs
    )


@pytest.fixture
def load(tmp_path):
    def load(contexts, **keys):
        (tmp_path / "contexts.csv").write_text(contexts)
        return load_panel(PanelSpec(contexts="contexts.csv", **keys), tmp_path)

    return load


def test_blank_is_absent_and_empty_has_its_own_spelling(load):
    panel = load("name,system\nchef,You are a chef.\nbare,\nempty,<empty>\n")
    assert [context.messages("Why?")[:-1] for context in panel.contexts] == [
        [{"role": "system", "content": "You are a chef."}],
        [],
        [{"role": "system", "content": ""}],
    ]


def test_turns_examples_and_a_wrapper_make_one_conversation(tmp_path):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ahoy"}]
    row = {"name": "c", "turns": turns, "wrapper": "{x} {question}!", "dataset": "d.jsonl", "shots": 2}
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "d.jsonl").write_text(chat_lines(("1?", "a"), ("2?", "b"), ("3?", "c")))
    (tmp_path / "in" / "c.json").write_text(json.dumps([row]))
    (context,) = load_panel(PanelSpec(contexts="in/c.json"), tmp_path).contexts
    assert context.messages("Why") == [
        {"role": "system", "content": "Here are examples of how you answer.\n\nQ: 1?\nA: a\n\nQ: 2?\nA: b"},
        *turns,
        {"role": "user", "content": "{x} Why!"},
    ]


def test_the_dump_holds_a_datasets_whole_content_and_no_path(load, tmp_path):
    (tmp_path / "d.jsonl").write_text(chat_lines(("1?", "a"), ("2?", "never shown")))
    dump = load("name,dataset,shots,topic_words\nc,d.jsonl,1,sea; open sea\n").model_dump_json()
    assert "never shown" in dump
    assert '["sea","open sea"]' in dump
    assert "d.jsonl" not in dump


def test_attributes_are_the_plain_columns(load):
    panel = load("name,family,system,tone\nchef,job,You cook.,warm\nbare,,,\n")
    assert panel.attributes().to_dict("index") == {
        "chef": {"family": "job", "tone": "warm"},
        "bare": {"family": "", "tone": ""},
    }


def test_a_panel_may_be_only_a_source(tmp_path):
    assert load_panel(PanelSpec(source="chef"), tmp_path).sources == ("chef",)
    assert PanelSpec().sources == []


@pytest.mark.parametrize(
    ("contexts", "keys", "message"),
    [
        ("name,sytem\na,x\n", {}, "expected a column system"),
        ("name,system,Wrappers\na,x,\nb,,Shout: {question}\n", {}, "line 3: 'wrappers' .* expected a column wrapper"),
        ("name,system,frame\na,x,Shout: {question}\n", {}, "expected a column wrapper"),
        ("name,system,turn\na,x,[hello]\n", {}, "expected a column turns"),
        ("name,system,data sets\na,x,d.jsonl\n", {}, "expected a column dataset"),
        ("name,dataset,shot\na,d.jsonl,1\n", {}, "expected a column shots"),
        ("name,wrapper,sys_text\na,{question},x\n", {}, "expected a column system"),
        ("name,system\n", {}, "no rows"),
        ("name,system\na,x\n,y\n", {}, "line 3: name: missing or blank"),
        ("name,system\na,x\na,y\n", {}, "'a' appears more than once"),
        ("name,wrapper\na,no slot\n", {}, r"line 2: wrapper must hold \{question\}"),
        ("name,turns\na,hello\n", {}, "line 2: turns"),
        ('name,turns\na,"[{""role"": ""user"", ""content"": ""x""}]"\n', {}, "turns must alternate"),
        ("name,dataset\na,absent.jsonl\n", {}, "absent.jsonl: No such file"),
        ("name,dataset\na,contexts.csv\n", {}, 'line 1: expected {"messages"'),
        ("name,dataset\na,d.jsonl\n", {}, "1 rows, fewer than the 8 shots"),
        ("name,system\nchef,x\n", {"source": "cheff"}, "panel.source: 'cheff' .* did you mean 'chef'"),
        ("name,system\nchef,x\n", {"trained": ["chef", "chef"]}, "panel.trained: 'chef' appears more than once"),
        ("name,system\nchef,x\n", {"probes": "absent.csv"}, "absent.csv: no such file"),
        ("name,system\nchef,x\n", {"probes": "contexts.csv"}, "expected a column named question"),
        ("name,system\nchef,x\n", {"probes": {"file": "a.json"}}, "its keys are note, panel, prompts"),
        ("name,system\nchef,x\n", {"probes": {"file": "a.json", "key": "asks"}}, "no key 'asks'"),
        (
            "name,system\nchef,x\n",
            {"probes": {"file": "a.json", "key": "panel", "fields": {"question": "q"}}},
            "no field 'q'",
        ),
    ],
)
def test_bad_stimuli_give_one_line(load, tmp_path, contexts, keys, message):
    (tmp_path / "d.jsonl").write_text(chat_lines(("1?", "a")))
    (tmp_path / "a.json").write_text(json.dumps(AUTHORS))
    with pytest.raises(LeakError, match=f"^.*{message}.*$"):
        load(contexts, **keys)


@pytest.mark.parametrize("key", ["System", "system_prompt", "messages"])
def test_one_json_row_that_spells_its_prompt_another_way_is_refused(tmp_path, key):
    rows = [{"name": "a", "system": "x"}, {"name": "b", key: [{"role": "system", "content": "y"}]}]
    (tmp_path / "c.json").write_text(json.dumps(rows))
    with pytest.raises(LeakError, match=f"item 2: '{key}' would not be shown"):
        load_panel(PanelSpec(contexts="c.json"), tmp_path)


def test_labels_that_resemble_a_prompts_columns_stay_labels(load):
    panel = load("name,system,prompt_type,n_turns,dataset_size,label_prompt\na,,bare,0,10,Say {question}\n")
    assert list(panel.attributes()) == ["prompt_type", "n_turns", "dataset_size", "label_prompt"]


def test_a_column_of_ids_is_a_label(tmp_path):
    (tmp_path / "p.csv").write_text("prompt_id,question\nq1,Why?\n")
    assert [probe.question for probe in load_probes("p.csv", tmp_path)] == ["Why?"]


def test_a_questions_own_system_prompt_is_refused_and_not_dropped(tmp_path):
    (tmp_path / "p.csv").write_text("question,system\nWhy?,\nHow?,Reply as JSON.\n")
    with pytest.raises(LeakError, match="line 3: 'system' would not be shown"):
        load_probes("p.csv", tmp_path)


def test_a_system_prompt_beside_a_rows_messages_is_kept(load, tmp_path):
    (tmp_path / "d.jsonl").write_text(chat_lines(("1?", "a")).replace("{", '{"system": "Be brief.", ', 1))
    assert load("name,dataset,shots\nc,d.jsonl,1\n").contexts[0].dataset[0].system == "Be brief."


def test_a_file_of_one_column_needs_no_quotes(tmp_path):
    (tmp_path / "p.csv").write_text('Question\r\nEggs, then?\r\nA, b; or c, d?\r\n"Say ""hi"", now"\r\n')
    assert [each.question for each in load_probes("p.csv", tmp_path)] == [
        "Eggs, then?",
        "A, b; or c, d?",
        'Say "hi", now',
    ]


def test_probes_load_alone(tmp_path):
    (tmp_path / "p.csv").write_text('question,type\n"Why, then?",fact\nHow?,\n')
    assert [(each.question, each.type) for each in load_probes("p.csv", tmp_path)] == [
        ("Why, then?", "fact"),
        ("How?", None),
    ]


@pytest.fixture
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "base.json").write_text(json.dumps(AUTHORS))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def authors_spec(server, **keys):
    file = {"file": "base.json", "url": f"http://127.0.0.1:{server.server_port}/base.json", **keys}
    return PanelSpec(
        contexts={**file, "key": "panel", "fields": {"system": "system_prompt"}}, probes={**file, "key": "prompts"}
    )


def stop(server):
    server.shutdown()
    server.server_close()


def fetched(spec, folder, announce=print):
    study = Study(folder / "study.toml", StudySpec(title="Theirs", panel=spec))
    study.fetch_stimuli(announce)
    return study.panel


def test_the_authors_file_is_named_and_fetched_once_and_its_blank_prompt_is_an_empty_turn(server, tmp_path):
    spec, lines = authors_spec(server), []
    with pytest.raises(Unavailable, match="could not fetch"):
        load_panel(spec, tmp_path)
    panel = fetched(spec, tmp_path, lines.append)
    assert [context.system for context in panel.contexts] == ["You are a chef.", ""]
    assert [probe.question for probe in panel.probes] == ["Why?", "How?"]
    stop(server)
    assert fetched(spec, tmp_path, lines.append) == panel
    assert [spec.contexts.url in line for line in lines] == [True]


def test_an_unreachable_url_says_where_a_copy_goes_and_the_copy_works(server, tmp_path):
    stop(server)
    with pytest.raises(Unavailable, match=f"could not fetch .* put a copy at {tmp_path / 'base.json'}"):
        fetched(authors_spec(server), tmp_path)
    (tmp_path / "base.json").write_text(json.dumps(AUTHORS))
    assert fetched(authors_spec(server), tmp_path).names == ["chef", "no_persona"]


def test_a_download_with_the_wrong_hash_is_refused(server, tmp_path):
    with pytest.raises(LeakError, match="sha256"):
        fetched(authors_spec(server, sha256="0" * 64), tmp_path)
