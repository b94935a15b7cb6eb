"""Code, tables and numbers as a chapter's outputs."""

import inspect
import textwrap
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import HTML, Markdown, display
from matplotlib.figure import Figure


def source(*objects: Any) -> None:
    """List library code, so that a chapter never holds a copy of it."""
    listings = (textwrap.dedent(inspect.getsource(item)) for item in objects)
    display(Markdown("```python\n" + "\n\n".join(listings) + "```"))


def table(frame: pd.DataFrame, digits: int = 3, index: bool = True) -> None:
    html = frame.to_html(
        float_format=lambda value: f"{value:z.{digits}f}",
        na_rep="",
        border=0,
        index=index,
    )
    display(HTML(html))


def quote(**values: str) -> None:
    """Make outputs available to the prose, as ``{glue:text}`name```."""
    prefix = "application/papermill.record/"
    for name, text in values.items():
        scrap = {"scrapbook": {"name": name, "mime_prefix": prefix}}
        display({prefix + "text/plain": text}, raw=True, metadata=scrap)


def named_figure(name: str, figure: Figure) -> None:
    """Show a figure, which other pages can then repeat with ``{glue:any}``."""
    display(figure, metadata={"scrapbook": {"name": name, "mime_prefix": ""}})
    plt.close(figure)
