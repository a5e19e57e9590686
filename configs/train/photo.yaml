# The bundled prior for photographs of any size. It has no GAN.
dataset: photos
validation_images: 32
denoiser: {steps: 35000, width: 48, batch_size: 16, patch: 64, mirror: true}
trainer: {max_steps: 35000, val_check_interval: 1000, log_every_n_steps: 100}
