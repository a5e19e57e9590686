# The main solvers on the linear problems, on digits.
prior: mnist-fc
images: 200
validation_images: 32
problems:
  - {name: sensing, m: [25, 50, 100, 200, 400]}
  - {name: denoise, noise: 0.1}
  - {name: inpaint, mask: [centre, half, random]}
  - {name: super-resolve, factor: [2, 4]}
solvers: [auto, map, least-squares, csgm, asim, yeh, siavelis, pgd, lasso-dct, gaussian]
