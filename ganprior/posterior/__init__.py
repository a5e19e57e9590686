"""`auto`'s second stage: the posterior mean and samples under a denoiser.

Its constants were chosen on validation digits and faces. Where a comment says what a step earns,
that is the mean PSNR lost without it, on 64 digits or 8 faces.
"""
