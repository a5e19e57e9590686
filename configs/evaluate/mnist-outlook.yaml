# Fourier and modulo measurements, complex generators, and the remaining baselines, on digits.
# It trains what it needs from --data_dir, once. --training_steps 50 --images 4 is a quick try.
prior: mnist-fc
images: 100
validation_images: 16
end_to_end: {name: sensing, m: 100}
solvers: [auto, map, end-to-end, dictionary, group-sparse, tv, gaussian]
problems:
  - {name: sensing, m: [100, 200]}
  - {name: block-sensing, share: 0.25, side: 14, solvers: [auto, map, tv, gaussian]}
  - inpaint
  - {name: ct, views: 12, solvers: [auto, map, tv, gaussian, fbp]}
  - name: mri
    mask: [lines, radial]
    solvers: [auto, map, csgm, end-to-end, dictionary, group-sparse, tv, gaussian, zero-filled]
  - {name: mri, mask: radial, recipe: [mnist-complex, mnist-two-channel], solvers: [auto, map, csgm, zero-filled]}
  - {name: fourier-phase-retrieval, solvers: [auto, map, hio]}
  - {name: modulo, m: [100, 200], solvers: [auto, map, least-squares, csgm]}
