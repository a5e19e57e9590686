# The bundled prior for photographs of any size. It has no GAN.
dataset: photos
validation_images: 32
denoiser: {steps: 30000, width: 64, batch_size: 64, patch: 128, mirror: true}
trainer: {max_steps: 30000, val_check_interval: 2000, log_every_n_steps: 100}
