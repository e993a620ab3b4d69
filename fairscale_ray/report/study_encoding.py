"""The report's sections on how well groups can be read from images and from features."""

import pandas as pd

from fairscale_ray.auditing.metrics import MACRO
from fairscale_ray.auditing.result import Audit, headline
from fairscale_ray.common.small_cells import FEWEST_PATIENTS, enough
from fairscale_ray.report.section import Block, Figure, Section, Table
from fairscale_ray.report.style import MUTED, panels, series, shorten, styled
from fairscale_ray.report.summaries import estimate_cell
from fairscale_ray.report.wording import metric_name
from fairscale_ray.study.sections import UNTRAINED


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    return table[enough(table["patients_used"])]


@styled()
def probe_section(probes: pd.DataFrame, audit: Audit) -> Section:
    if probes.empty or (overall := _shown(probes[probes["group"] == MACRO])).empty:
        return Section("", [])
    claim = audit.settings.primary
    cells = overall.assign(
        cell=[estimate_cell(*row) for row in overall[["estimate", "low", "high"]].to_numpy(float)]
    )
    wide = cells.pivot_table(
        "cell", ["split", "method"], "attribute", aggfunc="first", sort=False
    ).reset_index()
    gaps = headline(audit.shared.gaps)
    gaps = gaps[(gaps["label"] == claim.label) & (gaps["metric"] == claim.metric)]
    attributes = list(dict.fromkeys(overall["attribute"]))
    figure, axes = panels(1, len(attributes), legend=audit.methods, widest=4, dashes=False)
    for ax, attribute in zip(axes[0], attributes, strict=True):
        read = overall[(overall["split"] == "test") & (overall["attribute"] == attribute)].set_index("method")
        for gap in gaps[(gaps["attribute"] == attribute) & gaps["method"].isin(read.index)].itertuples():
            style, probe = series(audit.methods.index(gap.method)), read.loc[gap.method]
            ax.plot([probe["low"], probe["high"]], [gap.gap] * 2, color=style["color"], linewidth=0.7)
            ax.plot([probe["estimate"]] * 2, [gap.low, gap.high], color=style["color"], linewidth=0.7)
            ax.plot(probe["estimate"], gap.gap, **style)
        if UNTRAINED in read.index:
            ax.axvline(read["estimate"][UNTRAINED], color=MUTED, linestyle=":", linewidth=1)
        ax.set(
            title=shorten(attribute),
            xlabel="probe AUROC",
            ylabel=f"{metric_name(claim.metric)} gap",
            ylim=(0, None),
        )
    blocks: list[Block] = [
        "A linear probe, fitted on validation patients, reads each attribute from a model's frozen features. "
        "0.5 is chance. Features that hold an attribute are not proof that the diagnosis uses it.",
        Table(wide, "Probe AUROC, one group against the rest, averaged over groups and seeds.", keys=2),
        Figure(
            figure,
            f"Encoding against the gap for {claim.label}. The dotted line is the backbone {UNTRAINED}.",
        ),
    ]
    return Section("What the features encode", blocks)


def network_section(networks: pd.DataFrame) -> Section:
    if networks.empty or _shown(networks).empty:
        return Section("", [])
    records: dict[tuple[str, str, str], dict[str, object]] = {}
    for row in _shown(networks).itertuples():
        images = {"test": "clean", "distorted": "distorted"}.get(row.split, f"{row.split}, clean")
        record = records.setdefault((row.attribute, images, row.group), {})
        column = "trained distorted" if row.trained_distorted else "trained clean"
        record[column] = estimate_cell(row.estimate, row.low, row.high)
        if row.trained_distorted:
            record |= {
                "paired change": estimate_cell(row.change, row.change_low, row.change_high, "+"),
                "finding": row.finding,
            }
    table = pd.DataFrame.from_dict(records, "index").reset_index(names=["attribute", "test images", "group"])
    blocks: list[Block] = [
        "Networks were trained to read each attribute, with and without distortions. Each is tested on both kinds "
        "of image, so that a change in the network is not confused with a change in its input.",
        Table(
            table,
            f"AUROC of each group against the rest, for groups of {FEWEST_PATIENTS} patients or more.",
            keys=3,
        ),
    ]
    return Section("Reading the groups from the images", blocks)
