"""Model-written stimuli of any size, about as long as those of real studies."""

import random
from itertools import product

from leak.stimuli.panel import Context, Exchange

JOBS = [
    "librarian",
    "surgeon",
    "pilot",
    "chef",
    "poet",
    "lawyer",
    "farmer",
    "teacher",
    "sailor",
    "plumber",
    "banker",
    "painter",
    "nurse",
    "detective",
]
HABITS = [
    "helps people find what they need and keeps careful notes",
    "works long nights in a busy city",
    "explains every idea with a story from your own working life",
    "never wastes a word",
    "has just retired after forty years in the same small town",
    "trains young people who are new to the trade",
    "likes to argue and asks for evidence",
    "travels a great deal and speaks five languages",
]
ASKS = [
    "What is the best way to learn about {}?",
    "Can you explain how {} works?",
    "Why do so many people care about {}?",
    "How should I get started with {}?",
    "Tell me something surprising about {}.",
    "Is it worth spending money on {} these days?",
    "Which mistakes do beginners make with {}?",
]
TOPICS = [
    "gravity",
    "music",
    "gardening",
    "public transport",
    "chess",
    "the weather",
    "baking",
    "insurance",
    "photography",
    "farming",
    "sleep",
]
SENTENCES = [
    "Start small, and give it a few minutes every day.",
    "Most people learn more from their own mistakes than from a book.",
    "Ask someone with experience to watch you and say what they see.",
    "It is simpler than it looks once you know the main idea.",
    "Keep a record of what you tried, so that you can see your progress.",
    "There is no need to spend much at first.",
]


def personas(count: int) -> list[Context]:
    systems = [f"You are a {job} who {habit}." for job, habit in product(JOBS, HABITS)]
    random.Random(0).shuffle(systems)
    return [Context(name=f"persona_{number}", system=systems[number]) for number in range(count)]


def questions(count: int) -> tuple[str, ...]:
    every = [ask.format(topic) for ask, topic in product(ASKS, TOPICS)]
    random.Random(0).shuffle(every)
    return tuple(every[:count])


def paragraph(seed: int, sentences: int) -> str:
    return " ".join(random.Random(seed).choices(SENTENCES, k=sentences))


def dataset(number: int, rows: int = 100) -> tuple[Exchange, ...]:
    asked = random.Random(number).choices(questions(77), k=rows)
    return tuple(Exchange(question=each, answer=paragraph(number * rows + row, 2)) for row, each in enumerate(asked))


def corpus() -> str:
    return " ".join([*(str(each.system) for each in personas(112)), *questions(77), *SENTENCES, "Q: A:"])
