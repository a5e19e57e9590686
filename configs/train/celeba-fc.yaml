# A fully connected generator for faces.
dataset: celeba
batch_size: 128
validation_images: 64
encoder_steps: 8000
architecture: {kind: fc, latent_dim: 100, channels: 3, size: 64, width: 500}
gan: {learning_rate: 2.0e-4, betas: [0.5, 0.999]}
denoiser: {steps: 10000, width: 64, batch_size: 32, mirror: true}
papers: {csgm_lam: 0.00025, pgd_lam: 0.0005, steps: 500, learning_rate: 0.1, basis: dct}
trainer: {max_steps: 20000, val_check_interval: 2000, log_every_n_steps: 100}
