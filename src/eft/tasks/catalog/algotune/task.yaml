domain: numerical algorithms
statement: >-
  Make run_solver(problem) as fast as you can without changing its results. {{ about }}
  The score is its speed over that of the starting program.
entry: run_solver
direction: maximize
timeout: 200
timed: true
tasks:
  affine_transform_2d:
    params:
      kind: affine
      about: >-
        It applies problem["matrix"] (2x3) to problem["image"] (100x100) as scipy.ndimage.affine_transform does, with
        cubic splines and a constant border, to a relative error of 1e-5, and returns {"transformed_image": ...}.
  convolve2d_full_fill:
    params:
      kind: convolve2d
      about: >-
        The task is convolve2d_full_fill: the problem is a pair of matrices (150x150 and 40x40), and it returns their
        full convolution to a relative L2 error of 1e-6.
  polynomial_real:
    params:
      kind: roots
      about: >-
        The problem is the coefficients of a polynomial of degree 500 with all real roots, and it returns the real
        parts of the roots that numpy.roots gives, in descending order, to a relative L2 error of 1e-6.
  psd_cone_projection:
    params:
      kind: psd
      about: >-
        It computes the positive semidefinite cone projection of the symmetric problem["A"] (35x35), which is the
        nearest matrix with no negative eigenvalue, and returns {"X": ...}.
  fft_convolution:
    params:
      kind: fft
      about: >-
        It convolves problem["signal_x"] and problem["signal_y"] (125 to 255 long) in problem["mode"], as
        scipy.signal.fftconvolve does, to within 1e-6, and returns {"convolution": ...}.
