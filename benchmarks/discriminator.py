"""What the discriminator adds to `yeh`'s search, whose λ weighs it."""

from measuring import held_out, options_parser
from tables import print_header, print_row

from ganprior import load_prior, simulate, solve
from lightning_modules.evaluation.metrics import METRICS

# None of it, the authors' weight, and more.
LAMBDAS = 0, 0.015, 0.15, 1.5

parser = options_parser(__doc__)
parser.add_argument("--images", type=int, default=24)
options = parser.parse_args()
truth, prior = held_out(options, options.images), load_prior(options.prior).to(options.device)

print_header("Problem", *(f"λ = {lam}" for lam in LAMBDAS))
for name, size in ("sensing", {"m": options.m}), ("inpaint", {}), ("super-resolve", {}):
    y, operator = simulate(name, truth, **size)
    cells = []
    for lam in LAMBDAS:
        x = solve(y, operator, prior, "yeh", lam=lam).x.cpu()
        psnr, lpips = (METRICS[each].function(x, truth).mean() for each in ("psnr", "lpips"))
        cells.append(f"{psnr:.1f} / {lpips:.3f}")
    print_row(f"`{name}`", *cells)
