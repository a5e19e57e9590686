# The main solvers on the linear problems, on faces.
prior: celeba-dcgan
images: 100
validation_images: 8
problems:
  - {name: sensing, m: [100, 1000, 5000]}
  - {name: denoise, noise: 0.1}
  - {name: inpaint, mask: centre}
  - {name: super-resolve, factor: 4}
solvers: [auto, map, least-squares, csgm, asim, yeh, siavelis, pgd, lasso-dct, gaussian]
