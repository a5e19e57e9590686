# The networks and losses of the bundled face prior. It is for a GPU, and needs the perceptual extra.
dataset: celeba
batch_size: 128
validation_images: 64
encoder_steps: 8000
covariance_rank: 400
architecture: {kind: dcgan, latent_dim: 200, channels: 3, size: 64, width: 48, spectral_norm: true}
gan: {learning_rate: 1.0e-3, betas: [0.0, 0.99], reconstruction: 150, feature_critic: true}
denoiser: {steps: 20000, width: 64, batch_size: 256, mirror: true}
sharpener: {steps: 4500, width: 48, batch_size: 96, examples: 13000, adversarial: 0.2}
papers: {csgm_lam: 0.00025, pgd_lam: 0.0005, steps: 500, learning_rate: 0.1, basis: dct}
trainer: {max_steps: 50000, val_check_interval: 5000, log_every_n_steps: 100}
