"""Markdown tables and contact sheets."""

import math
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

OUTPUT = Path("output")
LABEL = 22  # pixels above each row of a sheet


def chosen[Row](
    without: Sequence[str], *tables: dict[str, Row], baseline: str = ""
) -> list[dict[str, Row]]:
    """The rest of each table. The `baseline`, which other rows are measured against, must stay."""
    optional = sorted(set().union(*tables) - {baseline})
    if wrong := [name for name in without if name not in optional]:
        raise SystemExit(f"--without cannot leave out {wrong}. Choose from {optional}.")
    for rows in tables:
        if rows.keys() <= set(without):
            raise SystemExit(f"--without leaves a table empty. Keep one of {list(rows)}.")
    return [{name: rows[name] for name in rows if name not in without} for rows in tables]


def heading(title: str, *columns: str) -> None:
    print()
    row(title, *columns)
    row(*["---"] * (1 + len(columns)))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def estimate(values: Iterable[float], digits: int = 2) -> str:
    """The mean and its 95% interval. A measure that does not apply to an image gives NaN."""
    known = [value for value in values if not math.isnan(value)]
    if len(known) < 2:
        return ""
    margin = 1.96 * statistics.stdev(known) / math.sqrt(len(known))
    return f"{statistics.fmean(known):.{digits}f} ± {margin:.{digits}f}"


def contact_sheet(name: str, rows: dict[str, Sequence[Tensor]]) -> None:
    strips = {label: torch.cat(list(images), 1) for label, images in rows.items()}
    width = max(strip.shape[1] for strip in strips.values())
    sheet = Image.new("RGB", (width, sum(len(s) + LABEL for s in strips.values())), "white")
    pen, top = ImageDraw.Draw(sheet), 0
    for label, strip in strips.items():
        pen.text((4, top + 2), label, "black", ImageFont.load_default(16))
        sheet.paste(Image.fromarray((strip * 255).round().byte().numpy()), (0, top + LABEL))
        top += len(strip) + LABEL
    OUTPUT.mkdir(exist_ok=True)
    sheet.save(OUTPUT / f"{name}.png")
    print(f"\nWrote {OUTPUT / name}.png")
