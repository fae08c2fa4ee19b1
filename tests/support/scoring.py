"""Scores picks as a gripper would. The tests and the benchmarks share it."""

import numpy as np

HIT_MM, HIT_DEG, BUTT_MM = 10, 45, 10
CLEAR_SHARE = 0.85


def truth_of(stems):
    """The simulator's stems, in the form of a belt's truth.json."""
    return [{"midline_mm": stem.midline_mm, "difficult": stem.visible < CLEAR_SHARE} for stem in stems]


def _distances_mm(stem, grips, headings_deg):
    """From each grip point to the stem's midline; infinite where that pick would not get the stem."""
    line = np.array(stem["midline_mm"]) @ (1, 1j)
    apart = np.abs(np.subtract.outer(grips, line))
    nearest, distances = apart.argmin(1), apart.min(1)
    if stem["difficult"]:  # a stem that is partly hidden excuses one pick anywhere near it
        return np.where(distances <= 2 * HIT_MM, distances + HIT_MM, np.inf)
    ahead = line[(nearest + 10).clip(max=len(line) - 1)] - line[(nearest - 10).clip(0)]
    askew = np.abs(np.angle(ahead * np.exp(-1j * np.radians(headings_deg)), deg=True)) > HIT_DEG
    return np.where((distances > HIT_MM) | askew | (np.abs(line[nearest] - line[0]) < BUTT_MM), np.inf, distances)


def errors(picks, truth):
    """Stems missed, and picks that are on no stem of their own. A pick with no grip point is judged at its centre."""
    grips = np.array([complex(*(p.get(f"grip_{key}", p[key]) for key in ("along_mm", "across_mm"))) for p in picks])
    headings_deg = np.array([pick.get("heading_deg") for pick in picks], float)
    apart = np.array([_distances_mm(stem, grips, headings_deg) for stem in truth]).reshape(len(truth), len(picks))
    missed, wrong, pairs = np.ones(len(truth), bool), np.ones(len(picks), bool), np.argwhere(np.isfinite(apart))
    for stem, pick in pairs[apart[tuple(pairs.T)].argsort(kind="stable")]:
        if missed[stem] and wrong[pick]:
            missed[stem] = wrong[pick] = False
    return sum(bool(lost) and not stem["difficult"] for lost, stem in zip(missed, truth, strict=True)), int(wrong.sum())


def score(picks, stems):
    """Recall and precision on the simulator's stems."""
    missed, wrong = errors(list(picks), truth := truth_of(stems))
    hits = sum(not stem["difficult"] for stem in truth) - missed
    return hits / (hits + missed), hits / (hits + wrong)
