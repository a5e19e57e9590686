# The problems and solvers of the two lectures, on faces. Mixtures add a digit to each face.
prior: celeba-dcgan
second_prior: mnist-fc
images: 16
validation_images: 4
solvers: [map, least-squares]
problems:
  - {name: sensing, m: [100, 500], solvers: [map, least-squares, learned-pgd, gaussian]}
  - {name: sensing, m: 1000, solvers: [map, least-squares, learned-pgd, sparse-gen, tv, gaussian, layerwise]}
  - {name: sensing, m: 2500, solvers: [map, sparse-gen]}
  - {name: sinusoid, m: 1000, solvers: [map, pgd]}
  - {name: sigmoid, m: 1000, solvers: [map, pgd]}
  - {name: phase-retrieval, m: 1000, solvers: [map, phase-pgd]}
  - {name: inpaint, solvers: [map, yeh, harmonic, dip]}
  - {name: super-resolve, solvers: [map, pgd, tv]}
  - {name: dequantize, levels: [2, 3, 5]}
  - deblur
  - {name: blind-deblur, solvers: [map]}
  - colorize
  - {name: blind-colorize, solvers: [map]}
  - binarize
  - {name: blind-binarize, solvers: [map]}
  - {name: separate, solvers: [map]}
  - {name: blind-separate, solvers: [map]}
  - {name: separate-nonlinear, solvers: [map]}
