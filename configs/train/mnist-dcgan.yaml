# A convolutional generator for digits.
dataset: mnist
batch_size: 32
validation_images: 128
covariance_rank: 784
architecture: {kind: dcgan, latent_dim: 20, channels: 1, size: 28, width: 32, spectral_norm: true}
gan: {learning_rate: 1.0e-3, betas: [0.0, 0.99]}
denoiser: {steps: 10000, width: 24, batch_size: 64}
papers: {csgm_lam: 0.1, pgd_lam: 0.002, steps: 1000, learning_rate: 0.01, basis: pixels}
trainer: {max_steps: 20000, val_check_interval: 2000, log_every_n_steps: 100}
