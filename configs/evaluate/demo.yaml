# The main solvers on the bundled prior and digits. It needs no download and no account.
prior: mnist-fc
images: 24
validation_images: 8
uncertainty_images: 4
problems:
  - {name: sensing, m: [50, 100, 200]}
  - {name: denoise, noise: 0.1}
  - {name: inpaint, mask: centre}
  - {name: super-resolve, factor: 4}
solvers: [auto, map, least-squares, csgm, asim, yeh, siavelis, pgd, lasso-dct, gaussian]
