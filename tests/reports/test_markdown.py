from markdown_it import MarkdownIt

from leak.reports.markdown import summary_markdown
from tests.reports import records


def parsed(results):
    """As a CommonMark parser with GitHub's tables reads it: the blocks, and the pieces of text within them."""
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(summary_markdown(results))
    return blocks, [piece for block in blocks for piece in block.children or []]


def test_the_summary_gives_the_verdicts_the_changes_and_the_missing_cases():
    texts = {piece.content for piece in parsed(records.with_everything())[1]}
    assert texts >= {
        "3 cases in 1 study: 1 supported, 1 inconclusive, 1 not run.",
        "This run is partial.",
        "mine[panel/lost]",
        "supported → inconclusive",
        "news: was refuted",
        "gain in ρ +0.47 [+0.11, +0.72]",
        "adj. p = 0.014; ρ ≥ +0.16 at one-sided α 0.025",
        "45% to support, 44% to refute",
        "Over 3 studies it holds.",
        "It needs a GPU.",
    }


def test_users_text_stays_text():
    markup = "\n# |*a* _b_ `c` \\| <u> [d](e) ![f](g) ~~h~~ &amp; "
    (plain, plain_pieces), (marked, pieces) = (
        parsed(records.with_everything()),
        parsed(records.with_every_text_marked(markup)),
    )
    assert [token.type for token in marked + pieces] == [token.type for token in plain + plain_pieces]
    assert f"{markup.lstrip()}It needs a GPU." in {piece.content for piece in pieces}
