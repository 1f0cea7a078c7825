"""The chart of ops left, time and peak memory."""

from .measure import SOURCE
from .tools import OURS, PEERS

_COLOURS = dict(zip((OURS, *PEERS), ("#0072b2", "#e69f00", "#999999", "#cc79a7"), strict=True))
_PANELS = {"ops": "Ops left (% of the source)", "seconds": "Time (s)", "peak_mib": "Peak memory (MiB)"}


def draw(results, path):
    """One dot for each correct result. Time and memory span orders of magnitude, so their axes are log."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    figure = Figure(figsize=(10, 1.3 + 0.36 * len(results)), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, 3, sharey=True), _PANELS.items(), strict=True):
        for place, (tool, colour) in enumerate(_COLOURS.items()):
            values, heights = [], []
            for height, rows in enumerate(results.values()):
                if "failed" not in rows[tool]:
                    values.append(rows[tool][key] * (100 / rows[SOURCE][key] if key == "ops" else 1))
                    heights.append(height + 0.14 * (place - 1.5))
            axes.scatter(values, heights, 26, colour, marker="Dos^"[place], label=tool, zorder=2)
        if key == "ops":
            axes.set_xlim(left=0)
        else:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_title(title, fontsize=11)
        axes.set_yticks(range(len(results)), list(results))
        axes.set_ylim(len(results) - 0.5, -0.5)
        axes.grid(color="#e6e6e6")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "onnxlathe"}):
        figure.savefig(path, metadata={"Date": None})
