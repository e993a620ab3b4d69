"""What every benchmark shares. Needs only the standard library."""

import time
from statistics import median


def seconds(work, repeats=3, pick=median):
    """The median of a few runs, after one that warms caches."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return pick(times)


def row(stage, peer, ours, theirs, agree=None, items=None):
    return {
        "stage": stage,
        "peer": peer,
        "ours_seconds": ours,
        "peer_seconds": theirs,
        "agree": agree,
        "items": items,
    }


def show(rows):
    """Print each row as a line of a Markdown table, as soon as it is measured."""
    print("| Stage | Peer | Ours | Peer's | Ratio | Outputs agree |\n|---|---|---|---|---|---|")
    for each in rows:
        ours, theirs, items = each["ours_seconds"], each["peer_seconds"], each.get("items")
        cells = [
            "" if not taken else f"{items / taken:,.0f}/s" if items else f"{taken:.3g} s"
            for taken in (ours, theirs)
        ]
        ratio = f"{theirs / ours:,.2f}x" if theirs else ""
        agree = {True: "yes", False: "NO", None: ""}.get(each["agree"], each["agree"])
        print(
            f"| {each['stage']} | {each['peer'] or ''} | {cells[0]} | {cells[1]} | {ratio} | {agree} |",
            flush=True,
        )
