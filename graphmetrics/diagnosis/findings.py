"""A diagnosis in sentences."""

from collections.abc import Sequence

from graphmetrics.diagnosis.examination import Examination
from graphmetrics.diagnosis.remedies import OVERFLOWS
from graphmetrics.tasks.rows import Json

_KERNELS = (
    "onnxruntime's: it quantizes float weights between two quantizers as it loads them, and on x86 without "
    "VNNI it overflows unless weights keep to 7 bits (reduce_range)"
)


def culprit(layers: Sequence[Json], gates: Sequence[Json], *, quantized: bool) -> str:
    worst = layers[0] if layers else {"cause": ""}
    if worst["cause"] and not quantized:
        return f"The two first part at the node {worst['node']}, to an SNR of {worst['snr_db']:.1f} dB."
    if all(each["passed"] for each in gates):
        met = ", ".join(f"{each['gate']} ({each['detail']})" for each in gates)
        return f"There is nothing to repair: the candidate meets {met}."
    if not quantized:
        return "No quantizer sets the two apart, and no tensor that both have differs much."
    if worst["cause"] == OVERFLOWS:
        return f"The first tensor that overflows float16 is {worst['tensor']}, at the node {worst['node']}."
    return f"The {worst['kind']} {worst['tensor']} does the most damage: {worst['cause']}."


def doubts(examined: Examination) -> list[str]:
    """Warnings of damage that the ranking does not explain."""
    job, simulated, left = examined.job, examined.search.total({}), examined.damage_in_float()
    if left > job.harmless / 2:
        return [
            f"With every matched tensor in float, a damage of {left:.3g} is left. It comes from the two "
            "models' preprocessing, or from tensors that could not be matched."
        ]
    if (real := examined.real_damage) > 2 * simulated + job.harmless:
        rest = "its provider's; diagnose it against itself on the CPU"
        return [
            f"The quantizers explain a damage of {simulated:.3g}, and the candidate shows {real:.3g}. "
            f"The rest may be {_KERNELS if job.request.devices[1].is_cpu else rest}."
        ]
    return []


def outcome(fix: Json, format: str) -> str:
    if fix["path"] is None:
        advice = " Give nodes_to_exclude to the tool that made it." * bool(fix["changed"])
        return f"No model is written: only QDQ can be rewritten, and its format is {format}.{advice}"
    count, where = len(fix["changed"]), f"{fix['held_out']:,} samples that the search did not use"
    if not fix["held_out"]:
        where = "the samples that the search used: there are too few to hold any out, so others may do worse"
    verdict = "It meets the gates" if fix["comparison"]["passed"] else "The gates could not be met"
    return f"Wrote {fix['path']}, with {count} tensor{'s' * (count != 1)} changed. {verdict} on {where}."
