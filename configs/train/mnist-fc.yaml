# The bundled digit prior: 20-500-500-784.
dataset: mnist
batch_size: 128
validation_images: 256
covariance_rank: 784
architecture: {kind: fc, latent_dim: 20, channels: 1, size: 28, width: 500}
gan: {learning_rate: 5.0e-4, betas: [0.5, 0.999]}
denoiser: {steps: 10000, width: 24, batch_size: 64}
papers: {csgm_lam: 0.1, pgd_lam: 0.002, steps: 1000, learning_rate: 0.01, basis: pixels}
trainer: {max_steps: 40000, val_check_interval: 2000, log_every_n_steps: 100}
