"""Tables, summaries and the chart."""

from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

from harness.definition import pair
from harness.layers import Layer

from .config import Config
from .measure import Row

FIGURES = ("forward", "train", "megabytes")
PHASES = FIGURES[:2]


def yardstick_name(config: Config) -> str:
    return "usual" if "depthgrad" in config else "torch"


def shape_of(layer: Layer) -> str:
    def both(value: int | tuple[int, int]) -> str:
        return "x".join(map(str, dict.fromkeys(pair(value))))

    window = {"k": layer.kernel, "s": layer.stride, "d": layer.dilation, "g": layer.groups}
    options = "".join(f" {key}{both(value)}" for key, value in window.items() if both(value) != "1")
    height, width = layer.size
    return f"{layer.batch}x{layer.in_channels}x{height}x{width}>{layer.out_channels}{options}"


def heading(config: Config) -> str:
    unit = "ms" if config.device == "cpu" else "us"
    other = "" if "alone" in config else f"{yardstick_name(config):>7} ratio"
    columns = "".join(f"{name:>8}{other}" for name in (f"fwd {unit}", "train", "MB"))
    title = f"{config.text} ({config.precision}, {config.layout})"
    return f"\n== {title}\n{'layer':13}{'family':9}{columns}  TF/s"


def cell(config: Config, figure: str, value: float) -> str:
    if config.device == "cpu" and figure in PHASES:
        value /= 1e3
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def line(config: Config, layer: Layer, row: Row) -> str:
    if "daconv" not in row:
        return f"{layer.name:13}FAILED {shape_of(layer)}: {row['problems'][0]}"
    text = f"{layer.name:13}{row['family']:9}"
    for figure in FIGURES:
        text += f"{cell(config, figure, row['daconv'][figure]):>8}"
        if "yardstick" in row:
            text += f"{cell(config, figure, row['yardstick'][figure]):>7}{ratio(row, figure):6.2f}"
    text += (
        f"{row['flop'] / row['daconv']['forward'] / 1e6:6.{2 if config.device == 'cpu' else 0}f}"
    )
    if "unseen" in config.numbers:
        text += f" {shape_of(layer)}"
    return "\n  WRONG ".join([text, *row["problems"]])


def ratio(row: Row, figure: str) -> float:
    return float(row["daconv"][figure] / row["yardstick"][figure])


def mean_and_worst(values: dict[str, float], worst_of: Callable[..., str]) -> str:
    worst = worst_of(values, key=values.get)
    return f"mean {geometric_mean(values.values()):.2f}, worst {values[worst]:.2f} ({worst})"


def summary(config: Config, rows: list[Row]) -> list[str]:
    rows = [row for row in rows if "daconv" in row]
    if not rows:
        return []
    if "alone" in config:
        means = {f: geometric_mean(row["daconv"][f] for row in rows) for f in FIGURES}
        lines = ["mean " + ", ".join(f"{f} {cell(config, f, mean)}" for f, mean in means.items())]
    else:
        ratios = {f: {row["layer"]: ratio(row, f) for row in rows} for f in FIGURES}
        lines = [
            f"{figure} / {yardstick_name(config)}: {mean_and_worst(values, max)}"
            for figure, values in ratios.items()
        ]
    return lines + (rival_table(config, rows) if config.rivals else [])


def rival_table(config: Config, rows: list[Row]) -> list[str]:
    def gain(row: Row, phase: str) -> float:
        return float(min(row[name][phase] for name in config.rivals) / row["daconv"][phase])

    names = "".join(f"{name:>21}" for name in config.rivals)
    lines = [f"{'fwd/train/MB':13}{names}  best/daconv"]
    for row in rows:
        cells = ("/".join(cell(config, f, row[name][f]) for f in FIGURES) for name in config.rivals)
        gains = "".join(f"{gain(row, phase):6.2f}" for phase in PHASES)
        lines.append(f"{row['layer']:13}{''.join(f'{text:>21}' for text in cells)} {gains}")
    dense = [row for row in rows if row["groups"] == 1]
    subsets = {"all": rows} | ({"dense": dense} if 0 < len(dense) < len(rows) else {})
    for label, subset in subsets.items():
        for phase in PHASES:
            speedups = {row["layer"]: gain(row, phase) for row in subset}
            lines.append(f"{phase}, best rival / daconv, {label}: {mean_and_worst(speedups, min)}")
    return lines


def kernel_lines(row: Row) -> list[str]:
    return [
        f"{row['layer']:13}{phase[0]} "
        + " | ".join(f"{time:.1f} {name}" + f" x{n}" * (n > 1) for name, n, time in kernels)
        for phase, kernels in row["kernels"].items()
    ]


def draw_chart(tables: list[tuple[Config, list[Row]]], machine: str, path: Path) -> None:
    """Each layer's time as a multiple of the yardstick's, a panel for each table and phase."""
    from matplotlib.figure import Figure

    tables = [(config, [row for row in rows if "yardstick" in row]) for config, rows in tables]
    tables = [(config, rows) for config, rows in tables if rows]
    if not tables:
        return
    heights = [1.2 + 0.3 * len(rows) for _, rows in tables]
    figure = Figure(figsize=(10, sum(heights) + 0.4), layout="constrained")
    grid = figure.subplots(len(tables), 2, squeeze=False, sharey="row", height_ratios=heights)
    for (config, rows), panels in zip(tables, grid, strict=True):
        for phase, axes in zip(PHASES, panels, strict=True):
            series = {"daconv": [ratio(row, phase) for row in rows]}
            if config.rivals:
                series["best rival"] = [
                    min(row[name][phase] for name in config.rivals) / row["yardstick"][phase]
                    for row in rows
                ]
            thickness = 0.8 / len(series)
            for index, (label, values) in enumerate(series.items()):
                places = [place + (index + 0.5) * thickness - 0.4 for place in range(len(rows))]
                colour = ("tab:blue", "silver")[index]
                lengths = [min(value, 5) for value in values]  # an outlier would flatten the rest
                bars = axes.barh(places, lengths, thickness, label=label, color=colour)
                axes.bar_label(bars, [f"{value:.2f}" for value in values], padding=2, fontsize=7)
            axes.axvline(1, color="black", linewidth=0.8)
            axes.margins(x=0.1)
            axes.spines[["top", "right"]].set_visible(False)
            axes.set_yticks(range(len(rows)), [row["layer"] for row in rows])
            bias = ", no bias" * ("nobias" in config)
            axes.set_title(f"{config.precision}, {config.layout}{bias}: {phase}", fontsize=10)
            reference = "daconv's without those gradients" if "depthgrad" in config else "PyTorch's"
            axes.set_xlabel(f"time as a multiple of {reference} (bars are cut at 5)", fontsize=8)
        panels[0].invert_yaxis()
    legend = max((axes.get_legend_handles_labels() for axes in grid.flat), key=lambda x: len(x[1]))
    figure.legend(*legend, loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(machine, fontsize=10)
    figure.savefig(path, dpi=110)
