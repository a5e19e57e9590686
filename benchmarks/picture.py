"""The README's picture: details of NASA's portrait of Eileen Collins, damaged and restored."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from real_damage import CASES, RIM, picture, restored
from skimage.data import astronaut

SIDE, GAP = 200, 6
# Each damage, and the top left corner of its detail.
DETAILS = {
    "clipped noise 0.1": (24, 124),
    "shake, noise 0.01": (290, 100),
    "JPEG 10": (24, 124),
    "scratches": (90, 290),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("docs/photo.png"))
    columns = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, (top, left) in DETAILS.items():
            scene = astronaut()[top - RIM : top + SIDE + RIM, left - RIM : left + SIDE + RIM] / 255
            damaged = CASES[name].damage(scene, np.random.default_rng(0))
            before, after = restored(CASES[name].problem, damaged, Path(scratch) / name, None)
            column = np.vstack([before, np.ones((GAP, SIDE, 3)), after])
            columns += [column, np.ones_like(column[:, :GAP])]
    picture(np.hstack(columns[:-1])).save(parser.parse_args().out, optimize=True)


if __name__ == "__main__":
    main()
