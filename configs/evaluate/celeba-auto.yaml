# auto against the number of measurements, on faces.
prior: celeba-dcgan
images: 64
problems:
  - {name: sensing, m: [100, 500, 1000, 2500, 5000]}
solvers: [auto]
