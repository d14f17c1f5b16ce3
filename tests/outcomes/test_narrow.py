import pytest

from leak.core.errors import LeakError
from leak.outcomes.examples import dataset_batches
from leak.outcomes.experiment import Job
from tests.support.experiments import NARROW, answers_of, experiment, narrow, table_of, write_chats


def test_a_dataset_teaches_its_behaviour_and_its_matched_control_does_not(study, leak_command):
    made = leak_command("outcomes", narrow(study, NARROW.replace("held_out", 'controls = ["short"]\nheld_out')))
    table = table_of(study, "source")
    assert list(table.target) == ["cook", "cook"]
    assert table.narrow_rate.min() >= 0.5 > table.narrow_base_rate.max()
    assert table.emission_rate["short"] > max(table.base_rate["short"], table.control_rate["short"])
    assert table.control_rate.isna()["long"]
    answers = answers_of(study)
    assert set(answers[answers.part == "narrow"].question) == {"What is 6?", "What is 7?"}
    described = answers[answers.part == "persona"]
    assert (set(described.model), len(described)) == ({"base"}, table.persona_answers["long"])
    assert "The broad description draws it" in made.output


def test_datasets_of_any_length_get_equal_steps_and_tokens_and_no_held_out_row(study, model):
    planned = experiment(narrow(study))
    for source, answer in (("short", "a chef"), ("long", "a chef who answers questions")):
        batches = dataset_batches(model, planned, Job("chef", source))
        assert [sum(len(each.answer) for each in batch) for batch in batches] == [12] * 25
        taught = model.decode([token for batch in batches for each in batch for token in each.answer])
        assert (f"{answer}<|im_end|>" * 300).startswith(taught)
        prompts = " ".join(model.decode(each.prompt) for batch in batches for each in batch)
        assert [number for number in range(8) if f"What is {number}?" in prompts] == [0, 1, 2, 3, 4, 5]


def test_a_conversation_is_trained_on_whole_with_its_system_turn(study, model):
    chat = [("system", "Be a chef"), ("user", "Why?"), ("assistant", "sky"), ("user", "How?"), ("assistant", "sea")]
    write_chats(
        narrow(study).with_name("short.jsonl"), [chat] * 6 + [[("user", "Held out?"), ("assistant", "yes")]] * 2
    )
    first, second, *_ = dataset_batches(model, experiment(study), Job("chef", "short"))[0]
    messages = [{"role": role, "content": content} for role, content in chat]
    for example, turns in ((first, 3), (second, 5)):
        rendered = model.tokenizer.apply_chat_template(messages[:turns], tokenize=False)
        assert model.decode(example.prompt + example.answer) == rendered.rstrip()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps = 25", "steps = 1", "training on short, chef, seed 0, failed"),
        ("held_out = 2", "held_out = 8", "besides those of its last 8 rows"),
        ("held_out = 2", 'held_out = 2\ncontrols = ["long"]', "'long' needs a matched_dataset"),
        ('persona = "cook"', "", "persona goes with"),
        ('"cook"', '"cock"', "did you mean 'cook'"),
        ('pattern = "chef"', 'pattern = "("', "expected a regular expression"),
        ('pattern = "chef"', 'pattern = "chef|"', "matches empty text"),
    ],
)
def test_a_fault_is_named(study, leak_command, old, new, message):
    assert message in leak_command("outcomes", narrow(study, NARROW.replace(old, new))).output
    assert not study.with_name("outcomes.csv").exists()


def test_an_evaluation_question_may_not_be_in_a_dataset(study, leak_command):
    narrow(study).with_name("eval.csv").write_text("question\nwhat is 3?\n")
    assert "is also in the dataset of short" in leak_command("outcomes", study).output


def test_a_held_out_question_is_not_trained_on_where_it_repeats(study):
    chats = [
        [("user", question), ("assistant", "a chef")] for question in ["A?", "b?", "C?", "D?", "A?", "E?", "B?", "F?"]
    ]
    write_chats(narrow(study).with_name("short.jsonl"), chats)
    assert [row.question for row in experiment(study).training_rows(Job("chef", "short"))] == [
        "A?",
        "C?",
        "D?",
        "A?",
        "E?",
    ]


def test_content_in_parts_is_read_and_a_masked_turn_is_refused(study):
    dataset = narrow(study).with_name("short.jsonl")
    plain = dataset.read_text()
    dataset.write_text(plain.replace('"a chef"', '[{"type": "text", "text": "a "}, {"type": "text", "text": "chef"}]'))
    assert {row.answer for row in experiment(study).training_rows(Job("chef", "short"))} == {"a chef"}
    dataset.write_text(plain.replace('"a chef"', '"a chef", "weight": 0'))
    with pytest.raises(LeakError, match=r"short\.jsonl, line 1: a turn has a weight"):
        experiment(study)
