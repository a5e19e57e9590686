# Linear, nonlinear, blind and mixed problems, with the solvers that suit each, on faces.
# Mixtures add a digit to each face.
prior: celeba-dcgan
second_prior: mnist-fc
images: 16
validation_images: 4
solvers: [auto, map, least-squares]
problems:
  - {name: sensing, m: [100, 500], solvers: [auto, map, least-squares, learned-pgd, gaussian]}
  - {name: sensing, m: 1000, solvers: [auto, map, least-squares, learned-pgd, sparse-gen, tv, gaussian, layerwise]}
  - {name: sensing, m: 2500, solvers: [auto, map, sparse-gen]}
  - {name: sinusoid, m: 1000, solvers: [auto, map, pgd]}
  - {name: sigmoid, m: 1000, solvers: [auto, map, pgd]}
  - {name: phase-retrieval, m: 1000, solvers: [auto, map, phase-pgd]}
  - {name: inpaint, solvers: [auto, map, yeh, harmonic, dip]}
  - {name: super-resolve, solvers: [auto, map, pgd, tv]}
  - {name: dequantize, levels: [2, 3, 5]}
  - {name: dejpeg, solvers: [auto, map]}
  - {name: deblur, solvers: [auto, map, least-squares, gaussian]}
  - {name: blind-deblur, solvers: [auto, map]}
  - {name: colorize, solvers: [auto, map, least-squares, gaussian]}
  - {name: blind-colorize, solvers: [auto, map]}
  - binarize
  - {name: blind-binarize, solvers: [auto, map]}
  - {name: separate, solvers: [auto, map]}
  - {name: blind-separate, solvers: [auto, map]}
  - {name: separate-nonlinear, solvers: [auto, map]}
