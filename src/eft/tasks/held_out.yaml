# The paper's 22 evaluation tasks; circle packing 32, which it uses for test-time RL; and EvoPolicyGym's Core16.
#
# names:   other ids of the task. Case and punctuation are ignored.
# content: lists of phrases. A prompt shows the task if it holds one phrase from every list, in any case.
# A relative is listed in the summary but stays in the data.

held_out:
  erdos_min_overlap:
    names: [erdos, erdos_minimum_overlap, minimum_overlap]
    content: [[erdos, erdős, erdös], [minimum overlap, minimum-overlap, min_overlap, erdosoptimizer]]
  first_autocorr_ineq:
    names: [ac1, first_autocorrelation_inequality, alphaevolve_autocorrelation_problems]
    content:
      - [autocorr, autoconvol, convolve]
      - [first autocorrelation, first_autocorr, autocorrelationoptimizer, constant c1, "1.50529", "1.5053"]
  second_autocorr_ineq:
    names: [ac2, second_autocorrelation_inequality]
    content:
      - [autocorr, autoconvol, convolve]
      - [second autocorrelation, second_autocorr, c2optimizer, constant c2, "0.89627"]
  circle_packing_26:
    names: [circle_packing, circle_packing_with_artifacts, cp26, alphaevolve_packing_circles_sum_radii]
    content:
      - [radii]
      - [26 circles, 26 non-overlapping, 26 disjoint, n=26, n = 26, "(26, 2)", "(26,2)", "(26, 3)", "circles = 26"]
  circle_packing_32:
    names: [cp32]
    content:
      - [radii]
      - [32 circles, 32 non-overlapping, 32 disjoint, n=32, n = 32, "(32, 2)", "(32,2)", "circles = 32"]
      - [square]
  hadamard_29:
    names: [hadamard, hadamard_matrix, hadamard_maximal_det]
    content: [[hadamard], [determinant], [29x29, 29 x 29, 29×29, 29 × 29, n=29, n = 29, order 29, size 29]]
  prism:
    content: [[compute_model_placement, kvpr]]
  txn_scheduling:
    names: [transaction_scheduling, transactions, txn]
    content: [[get_random_costs, get_opt_seq_cost]]
  eplb:
    content: [[rebalance_experts, expert parallelism load balanc]]
  llm_sql:
    content: [[prefix hit, prefix_hit, distinct_value_threshold], [reorder]]
  ahc039:
    names: [frontier_cs_167]
    content: [[mackerel], [sardine]]
  ahc058:
    content: [[apple], [apple incremental game, ahc058, number of apples], [machine], [level]]
  frontier_cs_263:
    content: [[multiplication table], [smudged, big ben, off-diagonal], [discard]]
  frontier_cs_301:
    content: [[xiaotu, nearest rope], [rope], [polygon]]
  frontier_cs_302:
    content: [[beacon], [bigram], [motif]]
  frontier_cs_303:
    content: [[pinhole], [manhattan compass]]
  frontier_cs_304:
    content: [[mushroom], [clearing], [trail]]
  frontier_cs_305:
    content: [[substation], [breaker], [flip]]
  affine_transform_2d:
    content: [[affine_transform, affinetransform], [transformed_image]]
  convolve2d_full_fill:
    content: [[convolve2dfullfill, convolve2d_full_fill, convolve2d full fill]]
  polynomial_real:
    content: [[polynomialreal, polynomial_real, with all real roots]]
  psd_cone_projection:
    content: [[psdconeprojection, psd_cone_projection, semidefinite cone projection]]
  fft_convolution:
    content: [[signal_x], [signal_y], [fftconvolution, fft convolution, fft_convolution, fftconvolve]]
  # An environment's other versions, sizes and reward shapes are the same problem.
  Acrobot-v1:
    content: [[acrobot-v]]
  MountainCarContinuous-v0:
    content: [[mountaincarcontinuous-v]]
  BipedalWalker-v3:
    content: [[bipedalwalker-v, bipedalwalkerhardcore-v]]
  CarRacing-v3:
    content: [[carracing-v]]
  Reacher-v5:
    content: [[reacher-v2, reacher-v4, reacher-v5]]
  HalfCheetah-v5:
    content: [[halfcheetah-v]]
  Ant-v5:
    content: [[gym], [ant-v2, ant-v3, ant-v4, ant-v5]]
  Pusher-v5:
    content: [[pusher-v2, pusher-v4, pusher-v5]]
  MiniGrid-DoorKey-16x16-v0:
    content: [[minigrid-doorkey]]
  MiniGrid-KeyCorridorS4R3-v0:
    content: [[minigrid-keycorridor, babyai-keycorridor]]
  MiniGrid-FourRooms-v0:
    content: [[minigrid-fourrooms]]
  MiniGrid-ObstructedMaze-1Q-v1:
    content: [[minigrid-obstructedmaze]]
  parking-v0:
    content: [[parking-v0, parking-v1, parking-actionrepeat-v, parking-parked-v]]
  roundabout-v0:
    content: [[roundabout-v0, roundabout-v1, roundabout-generic-v]]
  FetchPush-v4:
    content: [[fetchpush-v, fetchpushdense-v]]
  FetchPickAndPlace-v4:
    content: [[fetchpickandplace-v, fetchpickandplacedense-v]]

relatives:
  MountainCarContinuous-v0:
    names: [MountainCar-v0]
  FetchPush-v4:
    content: [[fetchreach-v, fetchslide-v]]
  circle_packing_26:
    names: [circle_packing_rect, erdos_106]
    content: [[radii], [circle], [pack]]
  first_autocorr_ineq:
    names: [third_autocorr_ineq, alphaevolve_autocorrelation_problem6]
    content: [[autocorrelation inequality]]
  polynomial_real:
    names: [polynomial_mixed]
  fft_convolution:
    names: [fft_cmplx_scipy_fftpack, fft_real_scipy_fftpack, convolve_1d, correlate_1d]
  convolve2d_full_fill:
    names: [correlate2d_full_fill]
  psd_cone_projection:
    names: [eigenvectors_real, eigenvectors_complex, eigenvalues_real, eigenvalues_complex]
