"""`auto` with the photo prior against `tv` at its best λ, on real CT and MRI slices.

The slices ship with pydicom and nilearn: `pip install pydicom nilearn`.
"""

import argparse
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import nibabel
import numpy as np
import pydicom
import torch
from tables import print_header, print_row
from torch.nn.functional import interpolate
from trust import at_best_lambda

from ganprior import load_prior, simulate, solve
from lightning_modules.evaluation.metrics import psnr

# The options of `simulate`, and where the search for tv's λ starts.
TESTS = {
    **{
        f"CT, {views} views, noise {noise}": ("ct", {"views": views, "noise": noise}, lam)
        for views in (30, 60)
        for noise, lam in ((0, 0.05), (0.5, 6))
    },
    **{
        f"MRI, {factor}×, noise {noise}": ("mri", {"share": 1 / factor, "noise": noise}, lam)
        for factor in (4, 8)
        for noise, lam in ((0, 0.0005), (0.02, 0.01))
    },
    "Poisson, peak 10": ("denoise", {"noise_kind": "poisson", "peak": 10}, 30),
}
# In Hounsfield units: from air to dense bone.
AIR, BONE = -1000, 1800


def _shipped(package, path):
    return Path(find_spec(package).origin).parent / path


def _dicom(name):
    scan = pydicom.dcmread(_shipped("pydicom", f"data/test_files/{name}.dcm"))
    if scan.Modality != "CT":
        return scan.pixel_array
    return (scan.pixel_array + float(scan.RescaleIntercept)).clip(AIR, BONE) - AIR


def slices(split, side):
    """(B, 1, side, side), each on [0, 1]. Constants were chosen on the validation slices only."""
    template = "datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
    brain = nibabel.load(_shipped("nilearn", template)).get_fdata()
    planes = [brain[:, 110], _dicom("693_J2KI")]
    if split == "test":
        planes = [brain[:, :, 90], _dicom("J2K_pixelrep_mismatch"), _dicom("examples_overlay")]

    def square(plane):
        lacking = max(plane.shape) - np.array(plane.shape)
        padded = np.pad(plane.astype(np.float32), [(n // 2, n - n // 2) for n in lacking])
        x = interpolate(torch.tensor(padded)[None, None], side, mode="bilinear", antialias=True)
        return x / x.max()

    return torch.cat([square(plane) for plane in planes])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="test")
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--tests", nargs="+", default=list(TESTS))
    options = parser.parse_args()
    prior, x, leads = load_prior("photo"), slices(options.split, options.side), []
    print_header("Test", "tv", "auto", "Lead", "auto's s a slice")
    for name in options.tests:
        problem, settings, lam = TESTS[name]
        measured = simulate(problem, x, **settings)
        started = time.perf_counter()
        found = solve(*measured, prior, noise=settings.get("noise_kind", "gaussian"))
        seconds, ours = (time.perf_counter() - started) / len(x), float(psnr(found.x, x).mean())

        def by_tv(lam, measured=measured):
            return psnr(solve(*measured, prior, "tv", lam=lam, accuracy=3).x, x)

        tv = float(at_best_lambda(by_tv, lam, stride=2).mean())
        leads.append(ours - tv)
        print_row(name, f"{tv:.2f}", f"{ours:.2f}", f"{leads[-1]:+.2f}", seconds)
    print_row("Mean", "", "", f"{fmean(leads):+.2f}", "")


if __name__ == "__main__":
    main()
