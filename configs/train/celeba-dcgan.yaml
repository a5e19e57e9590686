# Faces, quickly enough for a CPU: four hidden layers in G and in D.
dataset: celeba
batch_size: 16
validation_images: 64
encoder_steps: 8000
covariance_rank: 400
architecture: {kind: dcgan, latent_dim: 100, channels: 3, size: 64, width: 32, spectral_norm: true}
gan: {learning_rate: 1.0e-3, betas: [0.0, 0.99]}
denoiser: {steps: 10000, width: 64, batch_size: 32, mirror: true}
papers: {csgm_lam: 0.00025, pgd_lam: 0.0005, steps: 500, learning_rate: 0.1, basis: dct}
trainer: {max_steps: 28000, val_check_interval: 4000, log_every_n_steps: 100}
