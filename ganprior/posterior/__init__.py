"""Beyond the generator's range: the posterior mean and samples under a learned denoiser."""
