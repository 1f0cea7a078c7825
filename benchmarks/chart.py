"""The chart of the workloads' latency."""

from .measure import BY_HAND
from .tools import OURS, PEERS

_COLOURS = dict(
    zip((OURS, BY_HAND, *PEERS), ("#0072b2", "#009e73", "#e69f00", "#999999", "#cc79a7"), strict=True)
)


def draw(results, path):
    """One bar for each correct result."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes = figure.subplots()
    for place, (tool, colour) in enumerate(_COLOURS.items()):
        shares = [rows[tool].get("latency", float("nan")) for rows in results.values()]
        places = [index + 0.16 * (place - 2) for index in range(len(results))]
        axes.bar(places, shares, 0.15, color=colour, label=tool)
    axes.axhline(1, color="#333333", linewidth=0.8)
    axes.set_ylabel("Latency, as a share of the source's")
    axes.set_xticks(range(len(results)), list(results))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(_COLOURS), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "onnxlathe"}):
        figure.savefig(path, metadata={"Date": None})
