# The methods' claims about sensing, under the authors' own schedules.
prior: mnist-fc
search: paper
images: 32
validation_images: 8
solvers: [map, least-squares, csgm, pgd, sparse-gen, lasso-dct]
problems:
  - {name: sensing, m: [25, 100, 400]}
  - {name: deblur, solvers: [map]}
  - {name: blind-deblur, solvers: [map]}
