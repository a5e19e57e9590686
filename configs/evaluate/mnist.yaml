# The figures for digits in docs/results.md.
prior: mnist-fc
images: 500
validation_images: 64
problems:
  - {name: sensing, m: [25, 50, 100, 200, 400]}
  - {name: denoise, noise: 0.1}
  - {name: inpaint, mask: [centre, half, random]}
  - {name: super-resolve, factor: [2, 4]}
