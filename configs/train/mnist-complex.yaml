# Digits with a synthetic phase, from complex layers. It has as many weights as mnist-two-channel.
dataset: mnist-phase
batch_size: 128
validation_images: 128
encoder_steps: 0
architecture: {kind: complex, latent_dim: 32, channels: 2, size: 28, width: 400}
gan: {learning_rate: 5.0e-4, betas: [0.5, 0.999]}
denoiser: {steps: 1500, width: 24, batch_size: 64}
papers: {csgm_lam: 0.1, pgd_lam: 0.002, steps: 1000, learning_rate: 0.01, basis: pixels}
trainer: {max_steps: 10000, val_check_interval: 2000, log_every_n_steps: 100}
