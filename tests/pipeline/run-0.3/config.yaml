# Written by ganprior.
out: run
dataset: mnist
data_dir: mnist
seed: 0
batch_size: 16
validation_images: 4
covariance_rank: 4
encoder_steps: 4
architecture:
  kind: fc
  latent_dim: 4
  channels: 1
  size: 28
  width: 4
  spectral_norm: false
gan:
  loss: cross-entropy
  non_saturating: true
  learning_rate: 0.0005
  betas:
  - 0.5
  - 0.999
  average_decay: 0.999
denoiser:
  steps: 4
  width: 2
  batch_size: 4
  mirror: false
wandb:
  project: ganprior
  entity: null
  mode: disabled
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: 32-true
  max_steps: 10
  max_time: null
  val_check_interval: 10
  log_every_n_steps: 100
