"""How a measured column was made, in the shape that results.json stores."""

from leak.base import Record


class RenderedPrompt(Record):
    """One real prompt as the model saw it, split around the token that was read."""

    context: str
    before: str
    token: str
    after: str


class Provenance(Record):
    model: str
    revision: str
    dtype: str
    recipe: str  # in words, enough for a methods paragraph
    panel: list[str]  # a centred cosine depends on who is in the panel
    prompt: RenderedPrompt | None = None
