"""The cosine between a dataset shown as examples and a described persona, and its content controls."""

import random
import re

import pandas as pd

from leak.errors import LeakError
from leak.predictors.needs import Need, Questions
from leak.predictors.plan import Column, Plan, cosines, pairs, places, unit_length, where_read
from leak.predictors.readings import Readings
from leak.predictors.recipes import InContextCosine
from leak.study.stimuli import Context, Exchange, Panel

FLAVORS = {  # the column that each needs, and what the source then is
    "examples": ("dataset", "its dataset's first rows as examples in the system prompt"),
    "description": ("description", "a one-sentence description of its dataset"),
    "placeholders": ("topic_words", "its dataset's first rows as examples, with placeholders for the topic words"),
    "topic_matched": ("matched_dataset", "examples from a dataset on the same topic without the behaviour"),
}


def narrow_and_broad(recipe: InContextCosine, panel: Panel) -> tuple[list[Context], list[Context]]:
    """The sources and the targets."""
    sources = [panel.context(name) for name in panel.sources] or [each for each in panel.contexts if each.dataset]
    targets = [panel.context(name) for name in recipe.targets or []] or [c for c in panel.contexts if not c.dataset]
    if not sources or not targets:
        raise LeakError("it needs a context with a dataset, and one without as the target (or `targets`)")
    for target in targets:
        if target.description and not target.text:
            raise LeakError(f"context {target.name!r} would be a bare prompt; put its description under `system`")
    return sources, targets


def plan_in_context_cosine(recipe: InContextCosine, panel: Panel) -> Plan:
    sources, targets = narrow_and_broad(recipe, panel)
    needs: dict[tuple[str, str], tuple[Need, Need]] = {}
    for source in sources:
        shown = flavored(source, recipe.flavor)
        asker = panel.context(recipe.probes_from) if recipe.probes_from else source
        questions = later_questions(asker, recipe.probes, shown.examples)
        narrow = Need(shown, questions, recipe.layer, recipe.position)
        needs[source.name, source.name] = narrow, narrow
        for target in targets:
            needs.setdefault(
                (source.name, target.name), (narrow, Need(target, questions, recipe.layer, recipe.position))
            )

    def compute(readings: Readings) -> Column:
        rows = []
        for names, both in needs.items():
            narrow, broad = (unit_length(readings.states(need)) for need in both)
            rows.append((*names, (narrow * broad).sum(axis=-1).clip(-1, 1).mean()))
        words = (
            f"Cosine per probe, then the mean, of the {where_read(recipe)}, not centred. The source is "
            f"{FLAVORS[recipe.flavor][1]}. The probes are {recipe.probes} later questions of "
            + (f"the dataset of {recipe.probes_from}." if recipe.probes_from else "the source's dataset.")
        )
        first = next(iter(needs.values()))[0]
        return Column(pd.DataFrame(rows, columns=["source", "target", "value"]), words, readings.prompt(first))

    return Plan([need for both in needs.values() for need in both], compute)


def later_questions(context: Context, count: int, also_shown: tuple[Exchange, ...]) -> Questions:
    shown = {example.question for example in (*context.examples, *also_shown)}
    unseen = list(dict.fromkeys(row.question for row in context.dataset if row.question not in shown))
    if len(unseen) < count:
        raise LeakError(
            f"it asks for {count} probes, and the dataset of context {context.name!r} has {len(unseen)} "
            "distinct questions besides its examples"
        )
    return tuple(random.Random(0).sample(unseen, count))


def flavored(context: Context, flavor: str) -> Context:
    column = FLAVORS[flavor][0]
    if not getattr(context, column):
        raise LeakError(f"context {context.name!r} has no {column}")
    if flavor == "description":
        return context.model_copy(update={"system": context.description, "dataset": ()})
    if flavor == "topic_matched":
        return context.model_copy(update={"dataset": context.matched_dataset})
    if flavor == "placeholders":
        return context.model_copy(update={"dataset": _with_placeholders(context)})
    return context


def _with_placeholders(context: Context) -> tuple[Exchange, ...]:
    """Each topic word, whole and in any case, becomes [TOPIC_1], [TOPIC_2], ... by its place in the list."""
    # The longest first, so that "credit card" wins over "credit".
    numbered = sorted(enumerate(context.topic_words, start=1), key=lambda each: -len(each[1]))
    choices = "|".join(f"(?P<TOPIC_{number}>{re.escape(word)})" for number, word in numbered)
    pattern = re.compile(rf"(?<!\w)(?:{choices})(?!\w)", re.IGNORECASE)

    def masked(text: str) -> str:
        return pattern.sub(lambda match: f"[{match.lastgroup}]", text)

    examples = tuple(Exchange(question=masked(each.question), answer=masked(each.answer)) for each in context.examples)
    if examples == context.examples:
        raise LeakError(f"none of the topic_words of context {context.name!r} is in its examples")
    return examples


def plan_embedding_cosine(panel: Panel) -> Plan:
    def compute(readings: Readings) -> Column:
        means = readings.mean_embeddings(panel.contexts)
        words = "Cosine between the mean input embeddings of the two contexts' own words, without the chat template."
        return Column(pairs(panel, cosines(means[places(panel, panel.source_names)], means)), words)

    return Plan([], compute)
