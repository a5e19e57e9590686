# The standard tests for photographs, on whole images. --data_dir holds the subfolders CBSD68,
# Set11, Set5, kernels and validation, or else any photographs.
# --images 1 --solvers '[auto]' is a quick try.
prior: photo
images: 68
validation_images: 8
solvers: [auto, gaussian, tv, lasso-dct, group-sparse]
problems:
  # 15, 25 and 50 out of 255.
  - {name: denoise, noise: [0.05882, 0.09804, 0.19608], test_set: CBSD68}
  - {name: block-sensing, share: [0.1, 0.3], noise: 0, test_set: Set11}
  - {name: super-resolve, factor: 2, filter: bicubic, noise: 0, test_set: Set5, luma: true, border: 2}
  - {name: super-resolve, factor: 4, filter: bicubic, noise: 0, test_set: Set5, luma: true, border: 4}
  - {name: deblur, kernel: kernels, noise: [0.01, 0.03], test_set: CBSD68, images: 24}
  - {name: dejpeg, quality: [10, 40], noise: 0, test_set: CBSD68, images: 24, solvers: [auto, tv]}
  - &inpaint {name: inpaint, mask: [scratches, text, random], noise: 0, test_set: CBSD68, images: 24}
  - {<<: *inpaint, solvers: [harmonic]}
