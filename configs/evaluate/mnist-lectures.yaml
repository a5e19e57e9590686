# Linear, nonlinear, blind and mixed problems, with the solvers that suit each, on digits.
prior: mnist-fc
images: 100
validation_images: 24
solvers: [auto, map, least-squares, csgm, asim, yeh, siavelis, pgd, lasso-dct, tv, gaussian]
problems:
  - name: sensing
    m: [25, 50]
    solvers: &over_m [auto, map, least-squares, csgm, pgd, learned-pgd, sparse-gen, lasso-dct, tv, gaussian]
  - name: sensing
    m: 100
    solvers: [auto, map, least-squares, csgm, asim, yeh, siavelis, pgd, learned-pgd, layerwise, sparse-gen,
              dip, lasso-dct, tv, gaussian]
  - {name: sensing, m: [200, 400], solvers: *over_m}
  - {name: sensing, m: 200, rotated: true, solvers: [auto, map, sparse-gen, lasso-dct]}
  - {name: sinusoid, solvers: [auto, map, csgm, pgd, learned-pgd, tv]}
  - {name: sigmoid, solvers: [auto, map, csgm, pgd, learned-pgd, tv]}
  - {name: phase-retrieval, complex: [false, true], solvers: [auto, map, phase-pgd, pgd]}
  - denoise
  - {name: inpaint, mask: [centre, random],
     solvers: [auto, map, least-squares, csgm, yeh, siavelis, pgd, harmonic, lasso-dct, tv, gaussian]}
  - super-resolve
  - {name: dequantize, levels: [2, 3, 5], solvers: [auto, map, least-squares, yeh, gaussian]}
  - {name: deblur, solvers: [auto, map, least-squares, csgm, tv, gaussian]}
  - {name: blind-deblur, solvers: [auto, map, csgm]}
  - {name: separate, solvers: [auto, map, least-squares, gaussian]}
  - {name: blind-separate, solvers: [auto, map, least-squares]}
  - {name: separate-nonlinear, solvers: [auto, map, least-squares]}
