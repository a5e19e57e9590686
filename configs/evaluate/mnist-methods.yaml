# The methods since the lectures, on digits. Each has its default λ: a sweep takes ten times as long.
prior: mnist-fc
images: 16
validation_images: 4
problems:
  - {name: sensing, m: 100}
  - {name: super-resolve, factor: 4}
solvers:
  - auto
  - map
  - {name: iagan, lam: 0.1}
  - {name: ilo, lam: 0.1}
  - {name: dpir, lam: 0.23}
  - {name: diffpir, lam: 7}
  - {name: dps, lam: 0.3}
